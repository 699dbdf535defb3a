//! Text that a model writes itself: documents and replies in turn, at a temperature of 1.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use ettin_chat::{Chat, Conversation};
use ettin_engine::{Engine, Event, Request, Sampling, Speculation};
use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, Model, Options};
use ettin_ops::{PAGE_TOKENS, Precision};
use ettin_quant::Host;
use serde_json::json;

use super::Job;
use crate::args::MemoryArgs;
use crate::memory::Guard;
use crate::report;

/// Texts that are written at once, from the most to the fewest that are worth loading the model for.
const SEQUENCES: [usize; 3] = [64, 16, 4];

/// How documents start, and what replies answer. They only spread the text over subjects and languages.
const OPENINGS: [&str; 16] = [
    "The",
    "In 19",
    "def ",
    "Chapter",
    "Q:",
    "#include <",
    "Abstract",
    "I",
    "Der",
    "Theorem",
    "#",
    "\"",
    "function",
    "El",
    "According to",
    "中国",
];
const REQUESTS: [&str; 16] = [
    "Explain a hard idea from physics.",
    "Write a Python program, with tests.",
    "Tell me a short story.",
    "Pose a maths problem and solve it step by step.",
    "Describe an event in history and its causes.",
    "Write a shell script and explain it.",
    "Give me advice on health and food.",
    "Écris une lettre à un ami.",
    "Compare two countries' economies in a table.",
    "Show a bug in some Rust code and fix it.",
    "Review a film or an album.",
    "Design a JSON API and its SQL schema.",
    "How does a living cell work?",
    "Draft a contract.",
    "请介绍一座城市。",
    "Write a web page with JavaScript.",
];

pub struct Sampled<'a> {
    pub checkpoint: &'a Checkpoint,
    pub chat: Chat,
    pub rows: usize,
    pub cols: usize,
    pub seed: u64,
    pub job: &'a Job,
}

impl Sampled<'_> {
    pub fn texts(&self) -> Result<Vec<Vec<u32>>> {
        let mut engine = Engine::new(self.model()?);
        engine.speculate(Speculation { max_ngram_len: 0, ..Speculation::default() });
        let (mut texts, mut rng) = (BTreeMap::new(), fastrand::Rng::with_seed(self.seed));
        let plain = Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, ..Sampling::default() };
        for row in 0..self.rows {
            let (prompt, sampling) = (self.prompt(row)?, Sampling { seed: Some(rng.u64(..)), ..plain });
            let request =
                Request { reuses: false, ..Request::new(prompt.clone(), self.cols - prompt.len(), sampling) };
            texts.insert(engine.submit(request)?, prompt);
        }
        let mut failure = None;
        while engine.is_busy() && failure.is_none() {
            self.job.progress("sampling text", texts.values().map(Vec::len).sum(), self.rows * self.cols);
            engine.step(&mut |id, event| {
                match event {
                    Event::Token(token, _) => texts.entry(id).or_default().push(token),
                    Event::End(Err(error)) => failure = Some(error),
                    _ => {}
                }
                ControlFlow::Continue(())
            });
        }
        failure.map_or(Ok(texts.into_values().collect()), |error| Err(error.into()))
    }

    /// At most half of the text.
    fn prompt(&self, row: usize) -> Result<Vec<u32>> {
        let (choice, most) = (row / 2 % OPENINGS.len(), self.cols / 2);
        let messages = vec![json!({"role": "user", "content": REQUESTS[choice]})];
        let asked = (row % 2 == 1)
            .then(|| self.chat.prepare(Conversation { messages, ..Conversation::default() }, most));
        let mut tokens = match asked.and_then(Result::ok).filter(|own| own.prompt.tokens.len() <= most) {
            Some(prepared) => prepared.prompt.tokens,
            None => self.chat.encode_text(OPENINGS[choice], most)?,
        };
        tokens.truncate(most);
        Ok(tokens)
    }

    fn model(&self) -> Result<Model> {
        let (blueprint, processor) = (Blueprint::new(self.checkpoint)?, &self.job.processor);
        let guard = Guard::new(&MemoryArgs::default(), processor);
        let [most, others @ ..] = SEQUENCES.map(|count| count.min(self.rows)).map(|sequences| Options {
            context_len: Some(self.cols),
            spare_len: sequences * (self.cols + PAGE_TOKENS),
            sequences,
            logs: true,
            wanted_rows: sequences,
            ..Options::default()
        });
        if let Some(options) =
            [most].iter().chain(&others).find_map(|&own| guard.fit(&blueprint, own, None).ok())
        {
            return Ok(Model::load(&blueprint, &options, processor.open(Precision::Fast)?)?);
        }
        report::note(
            "warning: the model is larger than memory, so sampling reads it from disk for each token, \
             which can take days; give a text with -f instead",
        );
        // At this precision the weights stay in their files.
        Ok(Model::load(&blueprint, &most, self.job.cpu().open(Precision::Exact)?)?)
    }
}
