//! What the engine needs of a model, so that tests can stand in for one.

use std::time::Instant;

use ettin_model::{DraftPass, DrafterInfo, Encoding, MemoryPlan, Model, ModelSpec};
use ettin_ops::{Batch, Unit};

use crate::{Error, Result, Vision};

const CHUNKS_PER_STAGE: usize = 3;
/// Every step unpacks all the experts, which in shorter ones costs more than the overlap gains.
const LEAST_EXPERT_ROWS: usize = 1024;

/// The sizes of a loaded model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The number of token ids.
    pub vocab_size: usize,
    /// The room for a prompt and its reply together.
    pub context_len: usize,
    /// The longest that the model was made for.
    pub trained_len: usize,
    /// Pages for all sequences together. They hold at least one full context.
    pub pages: usize,
    /// The size of one.
    pub page_bytes: usize,
    /// Sequences that can run at once. They have the first slots, and can take tokens back.
    pub lanes: usize,
    /// The slots after those.
    pub checkpoints: usize,
    /// The size of one, or 0 if all state is in pages.
    pub slot_bytes: usize,
    /// The most rows in a step.
    pub step_rows: usize,
    /// The most of them whose logits are wanted.
    pub wanted_rows: usize,
    /// The hidden states of a row that drafters read.
    pub feature_width: usize,
    /// How it takes images, if it does.
    pub vision: Option<Vision>,
}

impl Limits {
    /// Those of a whole model's plan.
    pub fn of(spec: &ModelSpec, plan: &MemoryPlan) -> Self {
        Self {
            vocab_size: spec.vocab_size,
            context_len: plan.context_len,
            trained_len: spec.context_len,
            pages: plan.capacity.pages,
            page_bytes: plan.unit_bytes(Unit::Page(0)),
            lanes: plan.sequences,
            checkpoints: if plan.uses_slots() { plan.capacity.slots - plan.sequences } else { 0 },
            slot_bytes: plan.unit_bytes(Unit::Slot(0)),
            step_rows: plan.step_rows,
            wanted_rows: plan.wanted_rows,
            feature_width: plan.feature_width,
            vision: spec.tower.as_ref().map(Vision::from),
        }
    }

    /// The tokens of all its pages.
    pub fn pool_len(&self) -> usize {
        self.pages * ettin_ops::PAGE_TOKENS
    }

    /// The most tokens of an image. So many are kept encoded.
    pub fn image_tokens(&self) -> usize {
        self.vision.map_or(0, |vision| vision.sizing.max_tokens().min(self.pool_len()))
    }

    /// The rows in each step of a prompt of `len` tokens that passes through so many `stages`. Several all work
    /// only once its first steps have reached the last of them, so then it takes more and shorter ones.
    pub fn chunk_rows(&self, len: usize, stages: usize) -> usize {
        let rows = if stages > 1 { len / (CHUNKS_PER_STAGE * stages) } else { self.step_rows };
        let least = LEAST_EXPERT_ROWS.min(self.step_rows.div_ceil(2));
        rows.next_multiple_of(ettin_ops::PAGE_TOKENS).clamp(least, self.step_rows)
    }

    /// Whether a sequence can go back only to a checkpoint.
    pub fn uses_slots(&self) -> bool {
        self.slot_bytes > 0
    }
}

/// A model on a device.
pub trait Backend: Send {
    /// Its sizes.
    fn limits(&self) -> Limits;

    /// Runs a batch, fills `features` with every row's, and lends the logits of its wanted rows.
    fn forward(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]>;

    /// The devices that a step passes through. With several, steps are worth launching before others land.
    fn stages(&self) -> usize {
        1
    }

    /// Starts a batch, which may go on from the rows of any that has not landed. If it fails, its landing says so.
    fn launch(&mut self, _: &Batch) {}

    /// Ends the earliest launched batch, which is given again, as [`Self::forward`] would. Other calls may come
    /// in between, if they change no page and touch no slot of a batch that has not landed.
    fn land(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        self.forward(batch, features)
    }

    /// Whether its lanes have [`logs`](ettin_model::Options::logs), as an engine's must.
    fn has_logs(&self) -> bool {
        true
    }

    /// The drafters that it runs.
    fn drafters(&self) -> Vec<DrafterInfo>;

    /// Runs a pass of one of them.
    fn draft(&mut self, pass: DraftPass) -> Result<()>;

    /// Takes an image a little further through its tower, and says whether it is through.
    fn encode(&mut self, _: &mut Encoding) -> Result<bool> {
        Err(Error::TextOnly)
    }

    /// The clock by which its work is timed.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Copies a page to another, or a slot to another.
    fn copy(&mut self, from: Unit, to: Unit) -> Result<()>;

    /// Appends the contents of a page or a slot to `out`.
    fn export(&mut self, unit: Unit, out: &mut Vec<u8>) -> Result<()>;

    /// Fills a page or a slot with what was exported.
    fn import(&mut self, unit: Unit, bytes: &[u8]) -> Result<()>;
}

impl Backend for Model {
    fn limits(&self) -> Limits {
        Limits::of(self.spec(), self.plan())
    }

    fn forward(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        Ok(self.forward_tapped(batch, features)?)
    }

    fn has_logs(&self) -> bool {
        self.plan().capacity.logs > 0
    }

    fn drafters(&self) -> Vec<DrafterInfo> {
        Model::drafters(self)
    }

    fn draft(&mut self, pass: DraftPass) -> Result<()> {
        Ok(Model::draft(self, pass)?)
    }

    fn encode(&mut self, encoding: &mut Encoding) -> Result<bool> {
        Ok(Model::encode(self, encoding)?)
    }

    fn copy(&mut self, from: Unit, to: Unit) -> Result<()> {
        Ok(self.device().copy(from, to)?)
    }

    fn export(&mut self, unit: Unit, out: &mut Vec<u8>) -> Result<()> {
        Ok(self.device().export(unit, out)?)
    }

    fn import(&mut self, unit: Unit, bytes: &[u8]) -> Result<()> {
        Ok(self.device().import(unit, bytes)?)
    }
}

impl Backend for Box<dyn Backend> {
    fn limits(&self) -> Limits {
        (**self).limits()
    }

    fn forward(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        (**self).forward(batch, features)
    }

    fn stages(&self) -> usize {
        (**self).stages()
    }

    fn launch(&mut self, batch: &Batch) {
        (**self).launch(batch)
    }

    fn land(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        (**self).land(batch, features)
    }

    fn has_logs(&self) -> bool {
        (**self).has_logs()
    }

    fn drafters(&self) -> Vec<DrafterInfo> {
        (**self).drafters()
    }

    fn draft(&mut self, pass: DraftPass) -> Result<()> {
        (**self).draft(pass)
    }

    fn encode(&mut self, encoding: &mut Encoding) -> Result<bool> {
        (**self).encode(encoding)
    }

    fn now(&self) -> Instant {
        (**self).now()
    }

    fn copy(&mut self, from: Unit, to: Unit) -> Result<()> {
        (**self).copy(from, to)
    }

    fn export(&mut self, unit: Unit, out: &mut Vec<u8>) -> Result<()> {
        (**self).export(unit, out)
    }

    fn import(&mut self, unit: Unit, bytes: &[u8]) -> Result<()> {
        (**self).import(unit, bytes)
    }
}
