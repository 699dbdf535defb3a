//! One model's way through the chunks.

use ettin_model::{Model, Options};
use ettin_ops::{Batch, PAGE_TOKENS, Past, Phase, Row};
use rayon::prelude::*;

use crate::chunks::scored;
use crate::row::{Softmax, stored_bytes};
use crate::{BaseFile, Chunks, Position, Result};

/// The most logits of a step. A chunk of 512 is one step with a vocabulary of up to 262,144, so that each
/// weight is read once for it.
const LOGITS_BYTES: usize = 256 << 20;

/// A loaded model and a text. Every token must be in the model's vocabulary.
pub struct Pass<'a> {
    /// Loaded with [`Pass::options`].
    pub model: Model,
    /// The text.
    pub chunks: &'a Chunks,
    /// Takes the place of each chunk's first token.
    pub bos: Option<u32>,
    /// For the statistics.
    pub threads: usize,
}

impl Pass<'_> {
    /// What a model needs for `chunks`.
    pub fn options(chunks: &Chunks, vocab_size: usize) -> Options {
        let chunk_len = chunks.chunk_len();
        let wanted_rows = scored(chunk_len).len().min(LOGITS_BYTES / (vocab_size * size_of::<f32>()));
        Options { context_len: Some(chunk_len), wanted_rows, ..Options::default() }
    }

    /// The loss at each scored position. It also fills `out`, which must have been made for this text and
    /// model. `on_step` is shown the results so far.
    pub fn record(self, out: Option<&BaseFile>, on_step: impl FnMut(&[f32])) -> Result<Vec<f32>> {
        self.run(on_step, |position, softmax, next, row| {
            if let Some(out) = out {
                softmax.store(row);
                out.write_row(position, row)?;
            }
            Ok(softmax.loss(next))
        })
    }

    /// Compares each scored position with `base`, whose vocabulary must be the model's and whose text must
    /// start with this one.
    pub fn compare(self, base: &BaseFile, on_step: impl FnMut(&[Position])) -> Result<Vec<Position>> {
        self.run(on_step, |position, softmax, next, row| {
            base.read_row(position, row)?;
            softmax.compare(row, next)
        })
    }

    /// `score` takes a position's number, its logits, the next token and room for a stored row.
    fn run<T: Send>(
        mut self,
        mut on_step: impl FnMut(&[T]),
        score: impl Fn(usize, Softmax, u32, &mut [u8]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build()?;
        let (plan, vocab_size) = (self.model.plan(), self.model.spec().vocab_size);
        let (step_rows, wanted_rows, scored) =
            (plan.step_rows, plan.wanted_rows, scored(self.chunks.chunk_len()));
        let pages: Vec<u32> = (0..plan.capacity.pages as u32).collect();
        let mut batch = Batch::with_capacity(step_rows, pages.len());
        let mut results = Vec::with_capacity(self.chunks.positions());

        for chunk in self.chunks.tokens().chunks(self.chunks.chunk_len()) {
            let tokens = [&[self.bos.unwrap_or(chunk[0])], &chunk[1..]].concat();
            let mut start = 0;
            while start < scored.end {
                let first_wanted = start.max(scored.start);
                let end = scored.end.min(start + step_rows).min(first_wanted + wanted_rows);
                let pages = &pages[..end.div_ceil(PAGE_TOKENS)];
                batch.clear();
                batch.push_run(
                    Phase::Prefill,
                    Past { len: start, slot: 0, pages, tokens: &tokens[..start] },
                    (start..end).map(|at| Row::token(tokens[at], at, at >= first_wanted)),
                );
                let rows = self.model.forward(&batch)?.par_chunks(vocab_size).enumerate();
                let done = results.len();
                let step = rows.map_init(
                    || vec![0; stored_bytes(vocab_size)],
                    |room, (row, logits)| {
                        score(done + row, Softmax::new(logits)?, tokens[first_wanted + row + 1], room)
                    },
                );
                results.extend(pool.install(|| step.collect::<Result<Vec<T>>>())?);
                on_step(&results);
                start = end;
            }
        }
        Ok(results)
    }
}
