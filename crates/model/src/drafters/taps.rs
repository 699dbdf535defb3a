//! Gathers the hidden states that drafters read into one row of features.

use std::ops::Range;

use ettin_ops::{Buffer, Op, Reading, Source};

use crate::architectures::Network;
use crate::layers::Step;
use crate::loader::Loader;
use crate::{DrafterSpec, Error, ModelSpec, Result, Tap};

pub(crate) struct Taps {
    /// Each tap, and its channels among the features.
    taps: Vec<(Tap, Range<usize>)>,
    pub features: Buffer,
    /// One stream wide.
    spare: Buffer,
    layers: usize,
    hidden_size: usize,
    streams: usize,
}

/// Without streams, the residual is simply the last layer's output.
fn plainest(model: &ModelSpec, tap: Tap) -> Tap {
    if tap == Tap::Residual && model.residual.streams() == 1 {
        Tap::Layer(model.layers.len() - 1)
    } else {
        tap
    }
}

fn layout(model: &ModelSpec) -> Vec<(Tap, Range<usize>)> {
    let wanted = model.drafters.iter().flat_map(|drafter| match drafter {
        DrafterSpec::Heads(spec) => spec.feeds.iter().map(|feed| feed.tap).collect(),
        DrafterSpec::Block(spec) => spec.taps.iter().copied().map(Tap::Layer).collect(),
        DrafterSpec::Model(_) => Vec::new(),
    });
    let mut taps: Vec<(Tap, Range<usize>)> = Vec::new();
    for tap in wanted.map(|tap| plainest(model, tap)) {
        let start = taps.last().map_or(0, |(_, channels)| channels.end);
        let width = model.hidden_size * if tap == Tap::Residual { model.residual.streams() } else { 1 };
        if taps.iter().all(|&(known, _)| known != tap) {
            taps.push((tap, start..start + width));
        }
    }
    taps
}

/// The channels of a tap that one of `model`'s drafters reads.
pub(super) fn channels(model: &ModelSpec, tap: Tap) -> Range<usize> {
    let found = layout(model).into_iter().find(|&(known, _)| known == plainest(model, tap));
    found.expect("the layout has every drafter's taps").1
}

impl ModelSpec {
    /// The layers whose outputs its drafters read.
    pub fn tapped_layers(&self) -> Vec<usize> {
        let layer = |(tap, _)| if let Tap::Layer(layer) = tap { Some(layer) } else { None };
        layout(self).into_iter().filter_map(layer).collect()
    }
}

impl Taps {
    /// `None` if no drafter reads any.
    pub fn load(loader: &mut Loader) -> Option<Self> {
        let (spec, taps) = (loader.spec, layout(loader.spec));
        Some(Self {
            features: loader.features(taps.last()?.1.end),
            spare: loader.scratch(spec.hidden_size),
            taps,
            layers: spec.layers.len(),
            hidden_size: spec.hidden_size,
            streams: spec.residual.streams(),
        })
    }

    fn start(&self, tap: Tap) -> Option<usize> {
        self.taps.iter().find(|&&(known, _)| known == tap).map(|(_, channels)| channels.start)
    }

    /// Fills `features` after a pass from layer `first`. The taps of earlier layers are `tapped`.
    pub fn gather(
        &self,
        step: &mut Step,
        first: usize,
        tapped: &[&[f32]],
        features: &mut Vec<f32>,
    ) -> Result<()> {
        let (rows, width) =
            (step.batch.rows().len(), self.taps.last().map_or(0, |(_, channels)| channels.end));
        features.clear();
        if self.taps.iter().any(|&(tap, _)| !matches!(tap, Tap::Layer(layer) if layer < first)) {
            features.extend_from_slice(step.device.read(self.features)?);
        } else {
            step.device.finish()?;
            features.resize(rows * width, 0.0);
        }
        let mut outputs = tapped.iter().flat_map(|piece| piece.chunks_exact(rows * self.hidden_size));
        for start in (0..first).filter_map(|layer| self.start(Tap::Layer(layer))) {
            let output =
                outputs.next().ok_or_else(|| Error::Invalid("a tapped layer's output is missing".into()))?;
            for (row, own) in features.chunks_exact_mut(width).zip(output.chunks_exact(self.hidden_size)) {
                row[start..][..own.len()].copy_from_slice(own);
            }
        }
        Ok(())
    }

    /// A pass from layer `first` to the end that fills their features. Returns the logits, if any are wanted.
    pub fn run(&self, step: &mut Step, network: &mut dyn Network, first: usize) -> Result<Option<Buffer>> {
        let (wanted_rows, residual, output) = (step.wanted_rows, network.residual(), self.features);
        let keeps_all =
            self.taps.iter().any(|&(tap, _)| !matches!(tap, Tap::Layer(index) if index + 1 < self.layers));
        if keeps_all {
            step.wanted_rows = step.batch.rows().len();
        }
        for index in first..self.layers {
            network.layer(step, index)?;
            let Some(start) = self.start(Tap::Layer(index)) else { continue };
            let input = mean_of_streams(step, self.streams, residual, self.spare)?;
            step.run(Op::Place { input, start, output })?;
        }
        if let Some(start) = self.start(Tap::Residual) {
            step.run(Op::Place { input: residual, start, output })?;
        }
        if let Some(start) = self.start(Tap::Normed) {
            let input = normed(step, network, self.hidden_size, self.spare)?;
            step.run(Op::Place { input, start, output })?;
        }
        step.wanted_rows = wanted_rows;
        step.keep_wanted(keeps_all.then_some(residual))?;
        (wanted_rows > 0).then(|| network.logits(step)).transpose()
    }
}

/// A residual as one stream, in `spare` if it has to be computed.
pub(crate) fn mean_of_streams(
    step: &mut Step,
    count: usize,
    streams: Buffer,
    spare: Buffer,
) -> Result<Buffer> {
    if count == 1 {
        return Ok(streams);
    }
    step.run(Op::ReadStreams { streams, reading: Reading::Mean, output: spare }).map(|()| spare)
}

/// The input of a network's head, in `spare` if it has to be computed.
pub(super) fn normed(step: &mut Step, network: &dyn Network, width: usize, spare: Buffer) -> Result<Buffer> {
    network.collapse(step)?;
    match network.ends().hidden {
        Source::Normed(input, norm) => {
            step.run(Op::Normalise { input, norm, group_width: width, output: spare }).map(|()| spare)
        }
        source => Ok(source.buffer()),
    }
}
