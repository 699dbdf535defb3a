//! Drafters that run on the model's device. Their state lies in its pages and slots, so it is shared, saved
//! and restored with the model's own.

mod block;
mod block_spec;
mod files;
mod heads;
mod selector;
mod small;
mod taps;

use ettin_ops::{Batch, Buffer, Device};
pub use files::DraftFiles;
pub(crate) use files::heads_of;
pub(crate) use taps::{Taps, mean_of_streams};

use crate::layers::{Ends, Step};
use crate::loader::Loader;
use crate::{DrafterSpec, MixerSpec, ModelSpec, Result};

/// Tokens of a running sequence whose hidden states are kept, so that drafters can catch up in one pass.
pub const FEATURE_BACKLOG: usize = 64;

/// What a drafter's passes are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DraftKind {
    /// At depth 0, tokens that are certain, each with the features of the token before it. At each greater
    /// depth, the token that was drafted last.
    Heads,
    /// The same, without features.
    Model,
    /// At depth 0, tokens that the model has computed, each with its own features. At depth 1, runs of this
    /// many rows that start with the next token; the others are wanted, and their tokens are ignored.
    Block(usize),
}

/// A loaded drafter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrafterInfo {
    /// For the log.
    pub name: &'static str,
    /// What its passes are given.
    pub kind: DraftKind,
    /// If its state forgets all but the last so many tokens, it need not be given earlier ones.
    pub reach: Option<usize>,
}

/// One pass of a drafter. With no wanted rows it only updates the drafter's state.
pub struct DraftPass<'a> {
    /// Which drafter.
    pub drafter: usize,
    /// See [`DraftKind`].
    pub depth: usize,
    /// Its rows, whose inputs the drafter may change.
    pub batch: &'a mut Batch,
    /// Gives the features for a slot and a row's place in its sequence.
    pub features: &'a dyn Fn(usize, usize) -> &'a [f32],
    /// Is given each wanted row's logits in turn, and returns the token that it drafts.
    pub choose: &'a mut dyn FnMut(&[f32]) -> u32,
}

pub(crate) trait Drafter: Send {
    fn info(&self) -> DrafterInfo;

    fn run(&mut self, device: &mut dyn Device, pass: DraftPass) -> Result<()>;
}

/// A model's drafters, and what they read of it.
pub(crate) struct Drafting {
    pub taps: Option<Taps>,
    pub drafters: Vec<Box<dyn Drafter>>,
}

impl Drafting {
    pub fn load<'a>(
        loader: &mut Loader<'a>,
        taps: Option<Taps>,
        ends: Ends,
        files: &'a [DraftFiles],
    ) -> Result<Self> {
        let (model, mut drafters) = (loader.spec, Vec::<Box<dyn Drafter>>::new());
        for (index, spec) in model.drafters.iter().enumerate() {
            let files = files.get(index);
            let checkpoint = files.and_then(|files| files.checkpoint().or(loader.checkpoint()));
            match spec {
                DrafterSpec::Heads(spec) => {
                    drafters.extend(loader.drafter(&spec.network, checkpoint, |loader| {
                        loader.with_ends(ends, |loader| heads::load(loader, model, spec, files))
                    })?)
                }
                DrafterSpec::Block(spec) => {
                    drafters.push(loader.drafter(&spec.network, checkpoint, |loader| {
                        loader.with_ends(ends, |loader| block::load(loader, model, spec))
                    })?)
                }
                DrafterSpec::Model(spec) => drafters.push(loader.drafter(spec, checkpoint, small::load)?),
            }
        }
        Ok(Self { taps, drafters })
    }
}

/// The widest window, if every layer has one.
fn reach(network: &ModelSpec) -> Option<usize> {
    network.layers.iter().try_fold(0, |widest, layer| match layer.mixer {
        MixerSpec::Attention(attention) => Some(attention.window?.max(widest)),
        _ => None,
    })
}

/// Each row's slot, and its place in its sequence.
fn places(batch: &Batch) -> impl Iterator<Item = (usize, usize)> {
    batch.runs().iter().flat_map(|run| (run.cached_len..run.end_len()).map(|place| (run.slot, place)))
}

/// Hands over each row of `logits`.
fn choose_each(step: &mut Step, logits: Buffer, choose: &mut dyn FnMut(&[f32]) -> u32) -> Result<()> {
    let logits = step.device.read(logits)?;
    logits.chunks_exact(logits.len() / step.wanted_rows).for_each(|row| _ = choose(row));
    Ok(())
}
