//! A step on its way round the ring: a header, the residual, the tapped layers' outputs, and the batch.

use std::ops::Range;
use std::time::Duration;

use bytemuck::{cast_slice, cast_slice_mut};
use ettin_ops::{Batch, FIRST_IMAGE_ID, Input, Past, Phase, Row};

use crate::Words;

/// A step's first word. A note has another.
const STEP: u32 = 0;
/// The places in the header of the microseconds that followers have worked, and of two lengths in words.
const BUSY: usize = 1;
const RESIDUAL_LEN: usize = 2;
const BATCH_LEN: usize = 3;
const HEADER_LEN: usize = 4;
/// A token and its position.
const ROW_LEN: usize = 4;

pub(crate) struct Step {
    words: Words,
}

impl Step {
    /// Fills a blank message.
    pub fn new(mut words: Words, batch: &Batch, residual: &[f32]) -> Self {
        words.extend([STEP, 0, residual.len() as u32, 0]);
        words.extend_from_slice(cast_slice(residual));
        write_batch(batch, &mut words);
        words[BATCH_LEN] = (words.len() - HEADER_LEN - residual.len()) as u32;
        Self { words }
    }

    /// Gives the message back unless it is a whole step.
    pub fn parse(words: Words) -> Result<Self, Words> {
        match words[..] {
            [STEP, _, residual, batch, ref rest @ ..] if residual as usize + batch as usize <= rest.len() => {
                Ok(Self { words })
            }
            _ => Err(words),
        }
    }

    pub fn into_words(self) -> Words {
        self.words
    }

    fn taps_range(&self) -> Range<usize> {
        HEADER_LEN + self.words[RESIDUAL_LEN] as usize..self.words.len() - self.words[BATCH_LEN] as usize
    }

    pub fn residual(&self) -> &[f32] {
        cast_slice(&self.words[HEADER_LEN..self.taps_range().start])
    }

    pub fn tapped(&self) -> &[f32] {
        cast_slice(&self.words[self.taps_range()])
    }

    pub fn busy_time(&self) -> Duration {
        Duration::from_micros(self.words[BUSY].into())
    }

    /// Refills `batch`, with no row wanted and no embeddings. `None` if the words describe none.
    pub fn read_batch(&self, batch: &mut Batch) -> Option<()> {
        let mut words = &self.words[self.taps_range().end..];
        batch.clear();
        while !words.is_empty() {
            let header: [u32; 8] = words.split_off(..8)?.try_into().ok()?;
            let [is_decode, len, slot, first_settled, settled, recent, pages, rows] =
                header.map(|word| word as usize);
            let (tokens, pages) = (words.split_off(..recent)?, words.split_off(..pages)?);
            let rows = words.split_off(..rows * ROW_LEN)?.as_chunks().0.iter().map(
                |&[token, position @ ..]: &[u32; ROW_LEN]| {
                    let input =
                        if token == FIRST_IMAGE_ID { Input::Embedding(0) } else { Input::Token(token) };
                    Row { input, position, wanted: false }
                },
            );
            let phase = if is_decode == 1 { Phase::Decode } else { Phase::Prefill };
            batch.push_run(phase, Past { len, slot, pages, tokens }, rows);
            batch.settle(first_settled..settled);
        }
        Some(())
    }

    /// Takes a follower's results. The last follower drops the batch, which rank 0 has.
    pub fn advance(&mut self, residual: &[f32], tapped: &[f32], busy: Duration, is_last: bool) {
        let taps = self.taps_range();
        cast_slice_mut(&mut self.words[HEADER_LEN..taps.start]).copy_from_slice(residual);
        if is_last {
            self.words.truncate(taps.end);
            self.words[BATCH_LEN] = 0;
        }
        self.words.splice(taps.end..taps.end, tapped.iter().map(|value| value.to_bits()));
        self.words[BUSY] = self.words[BUSY].saturating_add(busy.as_micros().try_into().unwrap_or(u32::MAX));
    }
}

fn write_batch(batch: &Batch, words: &mut Words) {
    for run in batch.runs() {
        let (pages, recent) = (batch.pages(run), run.recent.iter().flatten());
        let (is_decode, settled) = (usize::from(run.phase == Phase::Decode), &run.settled);
        let lens = [recent.clone().count(), pages.len(), run.rows.len()];
        let header =
            [is_decode, run.cached_len, run.slot, settled.start, settled.end].into_iter().chain(lens);
        words.extend(header.map(|value| value as u32));
        words.extend(recent.rev().chain(pages));
        for &Row { input, position, .. } in &batch.rows()[run.rows.clone()] {
            words.push(if let Input::Token(token) = input { token } else { FIRST_IMAGE_ID });
            words.extend(position);
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn random_batch(rng: &mut Rng) -> Batch {
        let mut batch = Batch::default();
        for slot in 0..rng.usize(1..5) {
            let [tokens, pages] =
                [6, 9].map(|most| Vec::from_iter((0..rng.usize(..most)).map(|_| rng.u32(..))));
            let past = Past { len: rng.usize(..1 << 24), slot, pages: &pages, tokens: &tokens };
            let (phase, rows) = (if rng.bool() { Phase::Decode } else { Phase::Prefill }, rng.usize(1..9));
            let row = |_| Row {
                input: if rng.bool() { Input::Token(rng.u32(..1 << 22)) } else { Input::Embedding(0) },
                position: [0; 3].map(|_| rng.u32(..)),
                wanted: false,
            };
            batch.push_run(phase, past, (0..rows).map(row));
            batch.settle(rng.usize(..100)..rng.usize(100..200));
        }
        batch
    }

    #[test]
    fn a_step_keeps_its_batch_and_gathers_its_taps_in_order() {
        let (mut rng, mut read) = (Rng::with_seed(0), Batch::default());
        for _ in 0..200 {
            let (batch, second) = (random_batch(&mut rng), Duration::from_secs(1));
            let mut step = Step::new(Vec::new(), &batch, &[1.0, 2.0]);
            step.advance(&[3.0, 4.0], &[5.0], second, false);
            let mut step = Step::parse(step.into_words()).unwrap();
            step.read_batch(&mut read).unwrap();
            assert_eq!(format!("{read:?}"), format!("{batch:?}"));
            step.advance(&[6.0, 7.0], &[8.0, 9.0], second, true);
            assert_eq!((step.residual(), step.tapped()), (&[6.0, 7.0][..], &[5.0, 8.0, 9.0][..]));
            assert_eq!((step.busy_time(), step.into_words().len()), (2 * second, HEADER_LEN + 5));
        }
    }

    #[test]
    fn a_damaged_step_is_refused_or_read_without_a_panic() {
        let (mut rng, mut read, mut refusals) = (Rng::with_seed(1), Batch::default(), 0);
        for _ in 0..2000 {
            let mut words = Step::new(Vec::new(), &random_batch(&mut rng), &[0.0; 3]).into_words();
            let at = rng.usize(..words.len());
            words[at] = rng.u32(..) >> rng.u32(..32);
            refusals +=
                usize::from(Step::parse(words).ok().and_then(|step| step.read_batch(&mut read)).is_none());
        }
        assert!(refusals > 100, "{refusals}");
    }
}
