//! The results of a run, and their forms for programs.

use serde_json::{Map, Value, json};

use crate::statistics::PERCENTILES;
use crate::{Estimate, Fidelity};

/// A model that was run.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// As the user named it.
    pub name: String,
    /// `GGUF`, `EXL3` or `safetensors`.
    pub format: &'static str,
    /// The size of the language model's tensors, without any drafter or vision tower.
    pub bytes: usize,
    /// Their weights, without padding.
    pub parameters: usize,
}

impl Subject {
    pub(crate) fn bits_per_weight(&self) -> f64 {
        8.0 * self.bytes as f64 / self.parameters as f64
    }
}

/// One model's results.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The model.
    pub subject: Subject,
    /// Its perplexity.
    pub perplexity: Estimate,
    /// How it differs from the base, if there is one.
    pub fidelity: Option<Fidelity>,
}

/// The results of all models on one text.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The name of the base or of its logits. Every entry has a fidelity if and only if there is one.
    pub base: Option<String>,
    /// The number of chunks.
    pub chunks: usize,
    /// Tokens in a chunk.
    pub chunk_len: usize,
    /// Scored positions.
    pub positions: usize,
    /// Whether several models were asked for, even if fewer have results.
    pub is_list: bool,
    /// The models that have results.
    pub entries: Vec<Entry>,
}

impl Report {
    /// An object for each model: alone, or in an array if this is a list.
    pub fn json(&self) -> String {
        let objects: Vec<Value> = self.entries.iter().map(|entry| self.fields(entry).into()).collect();
        match &objects[..] {
            [object] if !self.is_list => format!("{object:#}\n"),
            _ => format!("{:#}\n", Value::from(objects)),
        }
    }

    /// A header, and a record for each model, with the fields of [`Self::json`].
    pub fn csv(&self) -> String {
        let records: Vec<_> = self.entries.iter().map(|entry| self.fields(entry)).collect();
        let header = records.first().map(|fields| fields.keys().cloned().collect::<Vec<_>>());
        let mut writer = csv::Writer::from_writer(Vec::new());
        for record in
            header.into_iter().chain(records.iter().map(|fields| fields.values().map(cell).collect()))
        {
            writer.write_record(record).expect("records of one length, written to memory");
        }
        String::from_utf8(writer.into_inner().expect("written to memory")).expect("written from strings")
    }

    fn fields(&self, Entry { subject, perplexity, fidelity }: &Entry) -> Map<String, Value> {
        let mut fields = Map::new();
        let mut add = |name: &str, value: Value| _ = fields.insert(name.to_owned(), value);
        add("model", json!(subject.name));
        add("format", json!(subject.format));
        add("bytes", json!(subject.bytes));
        add("bits_per_weight", json!(subject.bits_per_weight()));
        add("n_ctx", json!(self.chunk_len));
        add("chunks", json!(self.chunks));
        add("positions", json!(self.positions));
        let mut estimates = vec![("ppl", *perplexity)];
        if let Some(fidelity) = fidelity {
            add("base", json!(self.base));
            estimates.extend([
                ("base_ppl", fidelity.base_perplexity),
                ("mean_kld", fidelity.divergence),
                ("same_top", fidelity.same_top),
                ("ln_ppl_ratio", fidelity.log_ratio),
                ("ppl_ratio", fidelity.ratio),
                ("ppl_diff", fidelity.difference),
                ("mean_delta_p", fidelity.shift),
                ("rms_delta_p", fidelity.rms_shift),
            ]);
        }
        for (name, Estimate { value, error }) in estimates {
            add(name, json!(value));
            add(&format!("{name}_se"), json!(error));
        }
        if let Some(fidelity) = fidelity {
            add("ln_ppl_correlation", json!(fidelity.correlation));
            for (of, values) in
                [("kld", fidelity.divergence_percentiles), ("delta_p", fidelity.shift_percentiles)]
            {
                for ((name, _), value) in PERCENTILES.iter().zip(values) {
                    add(&format!("{name}_{of}"), json!(value));
                }
            }
        }
        fields
    }
}

/// An apostrophe keeps a spreadsheet from running a name as a formula.
fn cell(value: &Value) -> String {
    match value {
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        number => number.to_string(),
    }
}
