//! The mock as several devices, which compute a launched step at any time until it lands.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ettin_engine::{Backend, Engine, Limits, Result, Sequence, Wanted};
use ettin_model::{DraftPass, DrafterInfo, Encoding};
use ettin_ops::{Batch, Phase, Unit};
use fastrand::Rng;

use crate::mock::Mock;
use crate::{alone, random_tokens, request, together};

/// The features and the logits.
type Output = Result<[Vec<f32>; 2]>;

pub struct Staged {
    mock: Mock,
    stages: usize,
    rng: Rng,
    /// The launched steps: first those that are computed, and then the others.
    computed: VecDeque<Output>,
    waiting: VecDeque<Batch>,
    logits: Vec<f32>,
    /// For each launch, its phase, its rows and the steps then under way.
    launches: Arc<Mutex<Vec<(Phase, usize, usize)>>>,
}

impl Staged {
    pub fn new(mock: Mock, stages: usize, seed: u64) -> Self {
        let (computed, waiting, logits, launches) = Default::default();
        Self { mock, stages, rng: Rng::with_seed(seed), computed, waiting, logits, launches }
    }

    fn compute(&mut self) {
        let Some(batch) = self.waiting.pop_front() else { return };
        let mut features = Vec::new();
        let logits = self.mock.forward(&batch, &mut features).map(<[f32]>::to_vec);
        self.computed.push_back(logits.map(|logits| [features, logits]));
    }
}

impl Backend for Staged {
    fn limits(&self) -> Limits {
        self.mock.limits()
    }

    fn stages(&self) -> usize {
        self.stages
    }

    fn launch(&mut self, batch: &Batch) {
        self.waiting.push_back(batch.clone());
        let under_way = self.waiting.len() + self.computed.len();
        self.launches.lock().unwrap().push((batch.runs()[0].phase, batch.rows().len(), under_way));
        (0..self.rng.usize(..3)).for_each(|_| self.compute());
    }

    fn land(&mut self, _: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        if self.computed.is_empty() {
            self.compute();
        }
        [*features, self.logits] = self.computed.pop_front().expect("a launched step")?;
        Ok(&self.logits)
    }

    fn forward(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        self.mock.forward(batch, features)
    }

    fn drafters(&self) -> Vec<DrafterInfo> {
        self.mock.drafters()
    }

    fn draft(&mut self, pass: DraftPass) -> Result<()> {
        self.mock.draft(pass)
    }

    fn encode(&mut self, encoding: &mut Encoding) -> Result<bool> {
        self.mock.encode(encoding)
    }

    fn now(&self) -> Instant {
        self.mock.now()
    }

    fn copy(&mut self, from: Unit, to: Unit) -> Result<()> {
        self.mock.copy(from, to)
    }

    fn export(&mut self, unit: Unit, out: &mut Vec<u8>) -> Result<()> {
        self.mock.export(unit, out)
    }

    fn import(&mut self, unit: Unit, bytes: &[u8]) -> Result<()> {
        self.mock.import(unit, bytes)
    }
}

#[test]
fn a_prompt_s_chunks_follow_each_other_through_the_stages() {
    for (mock, least_overlapping) in [(Mock::dense(), 22), (Mock::hybrid(), 16)] {
        let staged = Staged::new(mock, 2, 0);
        let launches = staged.launches.clone();
        alone(&mut Engine::new(staged), &request(random_tokens(&mut Rng::with_seed(0), 3000), 1));
        let overlapping = launches.lock().unwrap().iter().filter(|&&(.., under_way)| under_way > 1).count();
        assert!(overlapping >= least_overlapping, "{overlapping} of {launches:?}");
    }
}

#[test]
fn replies_are_divided_so_that_every_stage_has_some() {
    let staged = Staged::new(Mock::hybrid(), 2, 0);
    let (launches, mut rng) = (staged.launches.clone(), Rng::with_seed(0));
    together(&mut Engine::new(staged), &[0; 4].map(|_| request(random_tokens(&mut rng, 10), 50)));
    let halves = launches.lock().unwrap().iter().filter(|&&launch| launch == (Phase::Decode, 2, 2)).count();
    assert!(halves >= 95, "{launches:?}");
}

#[test]
fn a_sequence_s_prompt_overlaps_and_survives_a_failure_at_any_step() {
    let prompt = random_tokens(&mut Rng::with_seed(0), 600);
    let mut plain = Sequence::new(Mock::hybrid());
    prompt[..500].chunks(100).for_each(|chunk| _ = plain.step(chunk, Phase::Prefill, Wanted::None).unwrap());
    let expected = plain.step(&prompt[500..], Phase::Prefill, Wanted::Last).unwrap();
    for (stages, fuse) in [1, 2, 3].into_iter().flat_map(|stages| (1..=5).map(move |fuse| (stages, fuse))) {
        let staged = Staged::new(Mock::hybrid(), stages, 0);
        staged.mock.counters.fuse.store(fuse, std::sync::atomic::Ordering::Relaxed);
        let (launches, mut sequence) = (staged.launches.clone(), Sequence::new(staged));
        assert!(sequence.prefill(&prompt).is_err() && sequence.tokens().is_empty());
        assert_eq!(sequence.prefill(&prompt).unwrap(), expected);
        let deepest = launches.lock().unwrap().iter().map(|&(.., under_way)| under_way).max();
        assert_eq!(deepest, Some([1, 3, 4][stages - 1]));
    }
}
