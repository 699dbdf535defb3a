//! `ettin bench --spec`: real replies at each fixed depth of drafting, beside the controller's choice.

use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::Result;
use ettin_chat::Conversation;
use ettin_engine::{Acceptance, Speculation};
use ettin_model::Sharing;
use ettin_server::{Prompt, Request};
use serde::Serialize;
use serde_json::json;

use super::Format;
use super::record::spread;
use crate::args::EngineArgs;
use crate::drafting::DraftArgs;
use crate::generation::Replies;
use crate::load::Serving;

const DEPTHS: [usize; 8] = [0, 1, 2, 3, 4, 5, 7, 15];

const PASTED_FILE: &str = "\
def parse_line(line, separator=\",\"):
    fields = [field.strip() for field in line.split(separator)]
    if len(fields) != 3:
        raise ValueError(f\"expected 3 fields, found {len(fields)}\")
    name, quantity, price = fields
    return {\"name\": name, \"quantity\": int(quantity), \"price\": float(price)}


def read_orders(path):
    with open(path, encoding=\"utf-8\") as file:
        return [parse_line(line) for line in file if line.strip()]


def total_price(orders, discount=0.0):
    total = sum(order[\"quantity\"] * order[\"price\"] for order in orders)
    return round(total * (1.0 - discount), 2)


def largest_order(orders):
    if not orders:
        return None
    return max(orders, key=lambda order: order[\"quantity\"])
";

fn prompts() -> [(&'static str, String); 4] {
    let edit =
        "Rewrite this whole file with the function total_price renamed to order_total, and no other change.";
    [
        ("prose", "Write a long essay on how the printing press changed everyday life in Europe.".to_owned()),
        ("chat", "I have a free weekend and have never cooked. What should I try first, and how?".to_owned()),
        ("code", "Write a Python class for a least-recently-used cache, with unit tests.".to_owned()),
        ("edit", format!("{edit}\n\n```python\n{PASTED_FILE}```")),
    ]
}

#[derive(Serialize)]
struct Record {
    prompt: &'static str,
    /// `None` is the controller.
    depth: Option<usize>,
    n_gen: usize,
    avg_ts: f64,
    stddev_ts: f64,
    /// The mean over runs of its rate over that without drafts in the same run.
    speedup: f64,
    draft_n: usize,
    draft_n_accepted: usize,
}

/// Replies are greedy, so every setting writes the same tokens. The settings take turns, since rates drift.
pub fn run(
    args: &EngineArgs,
    drafts: &DraftArgs,
    max_tokens: usize,
    repetitions: usize,
    format: Format,
) -> Result<()> {
    let (mut has_template, serving) = (false, Serving::alone(Sharing::ALONE, drafts));
    let mut replies = Replies::default();
    replies.defaults.sampling.temperature = Some(0.0);
    let (generator, mut engine) = args.generator(&replies, serving, |chat| {
        has_template = chat.has_template();
        Ok(())
    })?;
    let (free, has_network) = (drafts.speculation(), engine.acceptance().count() > 1);
    let fixed = |depth: usize| {
        let max_ngram_len = if has_network { 0 } else { depth.min(free.max_ngram_len) };
        (Some(depth), Speculation { max_len: depth, max_ngram_len, is_fixed: true, ..free })
    };
    let settings: Vec<_> = DEPTHS.into_iter().map(fixed).chain([(None, free)]).collect();

    let (mut out, mut records) = (io::stdout().lock(), Vec::new());
    if format == Format::Md {
        writeln!(out, "| prompt | depth | tokens | t/s | speed-up | accepted |\n|---|--:|--:|--:|--:|--:|")?;
    }
    for (name, text) in prompts() {
        let conversation = Conversation {
            messages: vec![json!({"role": "user", "content": text})],
            ..Conversation::default()
        };
        let prompt = if has_template { Prompt::Chat(conversation) } else { Prompt::Text(text) };
        let request = Request { max_tokens: Some(max_tokens), ..Request::new(prompt) };
        let (mut runs, mut n_gen) = (vec![(Vec::new(), Acceptance::default()); settings.len()], 0);
        for _ in 0..repetitions {
            for (&(_, speculation), (rates, acceptance)) in settings.iter().zip(&mut runs) {
                engine.speculate(speculation);
                let outcome = generator
                    .run(&mut engine, generator.prepare(request.clone())?, |_| ControlFlow::Continue(()))?;
                n_gen = outcome.generated_tokens;
                rates.push(n_gen.saturating_sub(1) as f64 / outcome.decode_time.as_secs_f64());
                *acceptance += outcome.drafts;
            }
        }
        for (&(depth, _), (rates, Acceptance { drafted, accepted })) in settings.iter().zip(&runs) {
            let ratios: Vec<_> = rates
                .iter()
                .zip(&runs[0].0)
                .map(|(rate, plain)| rate / plain.max(f64::MIN_POSITIVE))
                .collect();
            let ((avg_ts, stddev_ts), (speedup, _)) = (spread(rates), spread(&ratios));
            if format == Format::Md {
                let depth = depth.map_or("auto".to_owned(), |depth| depth.to_string());
                let share = (100 * accepted)
                    .checked_div(*drafted)
                    .map(|share| format!("{share}%"))
                    .unwrap_or_default();
                writeln!(
                    out,
                    "| {name} | {depth} | {n_gen} | {avg_ts:.2} ± {stddev_ts:.2} | {speedup:.2} | {share} |"
                )?;
            }
            records.push(Record {
                prompt: name,
                depth,
                n_gen,
                avg_ts,
                stddev_ts,
                speedup,
                draft_n: *drafted,
                draft_n_accepted: *accepted,
            });
        }
    }
    if format == Format::Json {
        writeln!(out, "{}", serde_json::to_string_pretty(&records)?)?;
    }
    Ok(())
}
