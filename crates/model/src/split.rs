//! Places the cuts of a model that several devices share, by the memory plan of each.
//!
//! The first device has the first layers and the last, with the head and all that runs beside the model. A
//! step goes from it through the others in turn, and comes back.

use std::ops::Range;

use ettin_ops::Workspace;

use crate::budget::Search;
use crate::{Blueprint, Error, Fit, MemoryPlan, ModelSpec, Options, Result, Share, Sharing};

/// Stands for a budget that is not known, and leaves room to add those of many devices.
const UNLIMITED_BYTES: usize = 1 << 50;

/// One of the devices, with its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// What its plan may total.
    pub budget_bytes: usize,
    /// In place of [`Options::process_bytes`].
    pub process_bytes: usize,
    /// In place of [`Options::workspace`].
    pub workspace: Workspace,
}

/// A model and the devices that are to hold it.
pub struct Split<'a> {
    blueprint: &'a Blueprint<'a>,
    /// Without its drafters and its tower, as all but the first member know it.
    plain: ModelSpec,
    members: Vec<Member>,
}

/// The most steps that are on their way through so many devices: one for each, and one for the links.
pub fn steps_under_way(devices: usize) -> usize {
    if devices > 1 { devices + 1 } else { 1 }
}

/// What each of so many devices may hold of messages: the rows of every step under way, and of one that it writes.
pub fn link_bytes(spec: &ModelSpec, plan: &MemoryPlan, devices: usize) -> usize {
    let row_bytes = spec.residual_bytes() + plan.feature_width * size_of::<f32>();
    if devices > 1 { (steps_under_way(devices) + 1) * plan.step_rows * row_bytes } else { 0 }
}

impl<'a> Split<'a> {
    /// Fails unless there are at least two members, and a layer for each.
    pub fn new(blueprint: &'a Blueprint<'a>, members: &[Member]) -> Result<Self> {
        let (layers, count) = (blueprint.spec().layers.len(), members.len());
        if !(2..=layers).contains(&count) {
            return Err(Error::Invalid(format!(
                "a model of {layers} layers cannot be split over {count} ranks; start at most one for each layer"
            )));
        }
        let limited =
            |&member: &Member| Member { budget_bytes: member.budget_bytes.min(UNLIMITED_BYTES), ..member };
        let plain = ModelSpec { drafters: Vec::new(), tower: None, ..blueprint.spec().clone() };
        Ok(Self { blueprint, plain, members: members.iter().map(limited).collect() })
    }

    /// As [`fit`](crate::fit) or [`Sharing::fit`], with the best cuts for each choice that they weigh.
    pub fn fit(&self, options: &Options, sharing: Option<Sharing>) -> Result<Fit> {
        let (spec, tensors) = (self.blueprint.spec(), self.blueprint.bytes());
        let search = Search { spec, tensors, budget_bytes: self.budget_bytes(), split: Some(self) };
        sharing.map_or_else(|| search.fit(options), |sharing| sharing.search(&search, options))
    }

    /// All the members' together.
    pub fn budget_bytes(&self) -> usize {
        self.members.iter().map(|member| member.budget_bytes).sum()
    }

    /// Their budgets, as if each had as little to spare as the fullest. Room in one is of no use to another.
    pub(crate) fn needed_bytes(&self, options: &Options) -> Result<usize> {
        let (excess, _) = self.best_cuts(options, |member, bytes, _| bytes - member.budget_bytes as i128)?;
        let needed = self.budget_bytes() as i128 + excess * self.members.len() as i128;
        Ok(needed.try_into().unwrap_or(usize::MAX))
    }

    /// Each member's options and share. Of the cuts that fit, these share the weights, and so the work, most evenly.
    pub fn shares(&self, options: &Options) -> Result<Vec<(Options, Share)>> {
        let (_, layers) = self.best_cuts(options, |member, bytes, weight_bytes| {
            let excess = bytes - member.budget_bytes as i128;
            if excess > 0 { UNLIMITED_BYTES as i128 + excess } else { weight_bytes }
        })?;
        let outer = Share::Outer(layers[0].end..self.plain.layers.len() - 1);
        let shares = [outer].into_iter().chain(layers.into_iter().skip(1).map(Share::Inner));
        Ok(self.options(options)?.into_iter().zip(shares).collect())
    }

    /// The plan of one of [`Self::shares`].
    pub fn plan(&self, options: &Options, share: Share) -> Result<MemoryPlan> {
        let spec = if let Share::Inner(_) = share { &self.plain } else { self.blueprint.spec() };
        let whole = MemoryPlan::new(spec, self.blueprint.bytes(), options)?;
        Ok(whole.of_share(share, self.blueprint.layer_bytes()))
    }

    /// Each member's.
    fn options(&self, options: &Options) -> Result<Vec<Options>> {
        let whole = self.blueprint.plan(options)?;
        let link_bytes = link_bytes(&self.plain, &whole, self.members.len());
        let own = |(index, member): (usize, &Member)| Options {
            context_len: Some(whole.context_len),
            step_rows: Some(whole.step_rows),
            wanted_rows: if index == 0 { options.wanted_rows } else { 1 },
            process_bytes: member.process_bytes + link_bytes,
            workspace: member.workspace,
            ..*options
        };
        Ok(self.members.iter().enumerate().map(own).collect())
    }

    /// Divides all layers but the last so that the highest `cost` is least, and returns that with each member's
    /// layers. A cost follows from the member, its plan's total and its weights.
    fn best_cuts(
        &self,
        options: &Options,
        cost: impl Fn(&Member, i128, i128) -> i128,
    ) -> Result<(i128, Vec<Range<usize>>)> {
        let (whole, weights) = (self.blueprint.plan(options)?, self.blueprint.layer_bytes());
        let last = weights.len() - 1;
        // The weights, and those with the states, of the layers before each.
        let mut before = vec![[0i128; 2]];
        for (layer, &weight_bytes) in weights.iter().enumerate() {
            let states = whole.states.iter().zip(&whole.state_layers).filter(|&(_, own)| *own == Some(layer));
            let state_bytes: i128 = states.map(|(state, _)| state.bytes() as i128).sum();
            let [weights, all] = before[layer].map(|sum| sum + weight_bytes as i128);
            before.push([weights, all + state_bytes]);
        }

        // For each number of layers, the best division of so many among the members so far.
        let mut best: Vec<Option<(i128, Vec<Range<usize>>)>> = Vec::new();
        for (index, (member, options)) in self.members.iter().zip(self.options(options)?).enumerate() {
            let bare =
                self.plan(&options, if index == 0 { Share::Outer(0..last) } else { Share::Inner(0..0) })?;
            let (bare_bytes, bare_weights) = (bare.total_bytes() as i128, bare.tensors.resident as i128);
            let cost_of = |start: usize, end: usize| {
                let [weights, all] = [0, 1].map(|kind| before[end][kind] - before[start][kind]);
                cost(member, bare_bytes + all, bare_weights + weights)
            };
            let ending_at = |end: usize| {
                if index == 0 {
                    return Some((cost_of(0, end), Vec::from_iter(std::iter::once(0..end))));
                }
                let choices = (0..end).filter_map(|start| {
                    best[start]
                        .as_ref()
                        .map(|(highest, layers)| (cost_of(start, end).max(*highest), start, layers))
                });
                let (highest, start, layers) = choices.min_by_key(|&(highest, ..)| highest)?;
                Some((highest, layers.iter().cloned().chain(std::iter::once(start..end)).collect()))
            };
            best = (0..=last).map(ending_at).collect();
        }
        Ok(best.pop().flatten().expect("there is a layer for each member"))
    }
}
