//! One layer of a model on a device.

use std::sync::{Arc, Mutex};

use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, Model, Options, Share};
use ettin_ops::{Batch, PAGE_TOKENS, Past, Phase, Row};

use super::observer::{Observer, Task};
use super::{Inputs, Noise};
use crate::layout::Weights;
use crate::{Error, Host, Result};

/// Every row's logits are wanted, so this also bounds their buffer.
const STEP_ROWS: usize = 512;

/// What some texts have become before a layer: nothing before the first, and logits after the last.
#[derive(Clone, Default)]
pub struct Hidden(pub(super) Vec<Vec<f32>>);

pub struct Block {
    model: Model,
    layer: usize,
    task: Arc<Mutex<Task>>,
}

impl Block {
    /// Loads `layer`, for `texts` or shorter ones. It watches `matrices`.
    pub fn load(
        checkpoint: &Checkpoint,
        layer: usize,
        matrices: &[Weights],
        texts: &[Vec<u32>],
        host: &dyn Host,
    ) -> Result<Self> {
        let (longest, task) = (texts.iter().map(Vec::len).max().unwrap_or(1), Arc::default());
        let rows = longest.min(STEP_ROWS);
        let options = Options {
            context_len: Some(longest),
            step_rows: Some(rows),
            wanted_rows: rows,
            ..Options::default()
        };
        let device = Observer::new(host.device()?, matrices.to_vec(), Arc::clone(&task));
        let blueprint = Blueprint::new(checkpoint)?;
        let last = blueprint.spec().layers.len() - 1;
        // The two ends are loaded only with the last layer.
        let share = match layer {
            _ if last <= 1 => Share::Whole,
            _ if layer == last => Share::Outer(0..last),
            0 => Share::Outer(1..last),
            _ => Share::Inner(layer..layer + 1),
        };
        Ok(Self {
            model: Model::load_share(&blueprint, &options, share, Box::new(device), &|_| {})?,
            layer,
            task,
        })
    }

    /// The width of its logits, if it is the last.
    pub fn logits_width(&self) -> Option<usize> {
        (self.layer + 1 == self.model.spec().layers.len()).then_some(self.model.spec().vocab_size)
    }

    pub fn run(&mut self, texts: &[Vec<u32>], before: &Hidden) -> Result<Hidden> {
        let run = |(index, tokens): (usize, &Vec<u32>)| self.run_text(tokens, before.0.get(index));
        texts.iter().enumerate().map(run).collect::<Result<_>>().map(Hidden)
    }

    /// Also returns the inputs of its matrices. The last layer gives no logits.
    pub fn record(&mut self, texts: &[Vec<u32>], before: &Hidden) -> Result<(Hidden, Inputs)> {
        let (after, task) = self.with(Task::Record(Inputs::default()), texts, before);
        let Task::Record(inputs) = task else { unreachable!("the task that was set") };
        if !inputs.is_finite() {
            let cause = "gives values that are not finite; the checkpoint is corrupt, so download it again";
            return Err(Error::Refused(format!("layer {} {cause}", self.layer)));
        }
        Ok((after?, inputs))
    }

    pub fn run_disturbed(&mut self, texts: &[Vec<u32>], before: &Hidden, noise: Noise) -> Result<Hidden> {
        self.with(Task::Disturb(noise, fastrand::Rng::with_seed(self.layer as u64)), texts, before).0
    }

    fn with(&mut self, task: Task, texts: &[Vec<u32>], before: &Hidden) -> (Result<Hidden>, Task) {
        *self.task.lock().expect("no panic") = task;
        (self.run(texts, before), std::mem::take(&mut self.task.lock().expect("no panic")))
    }

    fn run_text(&mut self, tokens: &[u32], before: Option<&Vec<f32>>) -> Result<Vec<f32>> {
        let pages = Vec::from_iter(0..tokens.len().div_ceil(PAGE_TOKENS) as u32);
        let (mut batch, mut after) = (Batch::default(), Vec::new());
        for start in (0..tokens.len()).step_by(STEP_ROWS) {
            let end = tokens.len().min(start + STEP_ROWS);
            let past = Past {
                len: start,
                slot: 0,
                pages: &pages[..end.div_ceil(PAGE_TOKENS)],
                tokens: &tokens[..start],
            };
            batch.clear();
            batch.push_run(Phase::Prefill, past, (start..end).map(|at| Row::token(tokens[at], at, true)));
            let residual =
                before.map(|all| &all[start * all.len() / tokens.len()..end * all.len() / tokens.len()]);
            after.extend_from_slice(self.model.forward_layers(
                &batch,
                self.layer..self.layer + 1,
                residual,
            )?);
        }
        Ok(after)
    }
}
