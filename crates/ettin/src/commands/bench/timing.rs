//! One test, timed on random tokens.

use std::time::{Duration, Instant};

use anyhow::Result;
use ettin_engine::{Backend, Sequence, Wanted};
use ettin_ops::Phase;
use ettin_ranks::Team;
use serde::Serialize;

use super::Args;

#[derive(Clone, Copy, Serialize)]
pub struct Test {
    pub n_prompt: usize,
    pub n_gen: usize,
    pub n_depth: usize,
    pub n_rows: usize,
}

impl Test {
    pub fn tokens(&self) -> usize {
        self.n_prompt + self.n_gen
    }

    pub fn name(&self) -> String {
        let name = if self.n_gen == 0 { format!("pp{}", self.n_prompt) } else { format!("tg{}", self.n_gen) };
        let name = if self.n_rows == 1 { name } else { format!("{name} by {}", self.n_rows) };
        if self.n_depth == 0 { name } else { format!("{name} @ d{}", self.n_depth) }
    }

    /// Times the test on random tokens. As in llama-bench, the warm-up is the whole prompt or one token,
    /// and nothing is sampled.
    pub fn measure(
        &self,
        sequence: &mut Sequence<impl Backend>,
        args: &Args,
        team: Option<&Team>,
    ) -> Result<Vec<Duration>> {
        let vocab_size = sequence.model().limits().vocab_size as u32;
        let mut rng = fastrand::Rng::with_seed(0);
        let mut random = |len: usize| (0..len).map(|_| rng.u32(..vocab_size)).collect::<Vec<_>>();
        // What an earlier test left in the cache serves as depth.
        sequence.rewind(self.n_depth);
        let computed = args.fill_from.map_or(self.n_depth, |len| len.min(self.n_depth));
        feed(sequence, &random(computed.saturating_sub(sequence.tokens().len())), &[], 1)?;
        if sequence.tokens().len() < self.n_depth {
            sequence.repeat_to(self.n_depth)?;
        }
        sequence.snapshot()?;
        if !args.no_warmup {
            feed(sequence, &random(self.n_prompt), &random(self.n_gen.min(self.n_rows)), self.n_rows)?;
        }
        // Only the timed runs count.
        team.map(Team::take_traffic);
        (0..args.repetitions)
            .map(|_| {
                sequence.rewind(self.n_depth);
                let (prompt, generated) = (random(self.n_prompt), random(self.n_gen));
                let started = Instant::now();
                feed(sequence, &prompt, &generated, self.n_rows)?;
                Ok(started.elapsed())
            })
            .collect()
    }
}

fn feed(sequence: &mut Sequence<impl Backend>, prompt: &[u32], generated: &[u32], rows: usize) -> Result<()> {
    if !prompt.is_empty() {
        sequence.prefill(prompt)?;
    }
    for tokens in generated.chunks(rows) {
        sequence.step(tokens, Phase::Decode, Wanted::All)?;
    }
    Ok(())
}
