//! The choice of text to calibrate on: a user's, or the model's own.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ettin_chat::Chat;
use ettin_formats::Checkpoint;
use ettin_model::ModelSpec;
use ettin_quant::Calibration;

use super::sampled::Sampled;
use super::{Job, refusal};
use crate::args::between;
use crate::{files, report};

const DEFAULT_COLS: usize = 512;

#[derive(clap::Args)]
#[command(next_help_heading = "Calibration")]
pub struct TextArgs {
    /// Calibrate on this UTF-8 text [default: text sampled from the model]
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Chunks of text [default: by the model's width]
    #[arg(long, value_name = "N", value_parser = between(1, 2048))]
    cal_rows: Option<usize>,
    /// Tokens in each [default: 512]
    #[arg(long, value_name = "N", value_parser = between(8, 8192))]
    cal_cols: Option<usize>,
    /// Picks the sampled text
    #[arg(long, value_name = "N", default_value = "0", conflicts_with = "file")]
    seed: u64,
}

pub enum Text<'a> {
    Given(Vec<Vec<u32>>),
    Sampled(Box<Sampled<'a>>),
}

impl TextArgs {
    /// Before any download, so that a wrong name fails at once.
    pub fn read(&self) -> Result<Option<String>> {
        self.file.as_deref().map(files::read_corpus).transpose()
    }

    /// By default it has about so many `tokens`.
    pub fn for_model<'a>(
        &self,
        corpus: Option<String>,
        checkpoint: &'a Checkpoint,
        tokens: usize,
        job: &'a Job,
    ) -> Result<Text<'a>> {
        let (spec, chat) = (ModelSpec::read(checkpoint)?, Chat::load(checkpoint)?);
        let cols = self.cal_cols.unwrap_or(DEFAULT_COLS.min(spec.context_len));
        ensure!(
            cols <= spec.context_len,
            "--cal-cols is over the model's context of {} tokens; lower it",
            spec.context_len
        );
        let rows = self.cal_rows.unwrap_or(tokens.div_ceil(cols));
        let Some((path, corpus)) = self.file.as_ref().zip(corpus) else {
            return Ok(Text::Sampled(Box::new(Sampled {
                checkpoint,
                chat,
                rows,
                cols,
                seed: self.seed,
                job,
            })));
        };
        let (opening, tokens) =
            (chat.encode_text("", 1)?, chat.tokenize(&corpus, false, false, 16 * rows * cols)?);
        let chunks = Vec::from_iter(tokens.chunks_exact(cols - opening.len()));
        ensure!(
            !chunks.is_empty(),
            "{}: has {} tokens, too few for one chunk of {cols}; give a longer text, or lower --cal-cols",
            path.display(),
            tokens.len()
        );
        ettin_engine::check_tokens(&tokens, spec.vocab_size, 0, 0)?;
        if chunks.len() < rows {
            report::note(format_args!(
                "warning: the text has only {} of the {rows} chunks wanted",
                chunks.len()
            ));
        }
        let rows = rows.min(chunks.len());
        Ok(Text::Given((0..rows).map(|row| [&opening, chunks[row * chunks.len() / rows]].concat()).collect()))
    }
}

impl Text<'_> {
    /// Its chunks, and the tokens in each.
    pub fn shape(&self) -> (usize, usize) {
        match self {
            Self::Given(texts) => (texts.len(), texts[0].len()),
            Self::Sampled(own) => (own.rows, own.cols),
        }
    }
}

impl Calibration for Text<'_> {
    fn identity(&self) -> Vec<u8> {
        match self {
            Self::Given(texts) => format!("{texts:?}"),
            Self::Sampled(own) => format!("{} by {} from {}", own.rows, own.cols, own.seed),
        }
        .into_bytes()
    }

    fn texts(&self) -> ettin_quant::Result<Vec<Vec<u32>>> {
        match self {
            Self::Given(texts) => Ok(texts.clone()),
            Self::Sampled(own) => own.texts().map_err(refusal),
        }
    }
}
