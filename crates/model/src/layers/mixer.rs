//! A sublayer that mixes positions, of any kind.

use ettin_ops::{Buffer, Source, Target};

use super::attention::Attention;
use super::delta::DeltaRule;
use super::latent::LatentAttention;
use super::{Ports, Step};
use crate::loader::Loader;
use crate::{MixerSpec, Result};

/// The part of a mixer that needs every row, because it updates the state.
pub(super) trait Mix: Send {
    fn mix(&self, step: &mut Step) -> Result<()>;
}

pub(crate) struct Mixer {
    pub(super) core: Box<dyn Mix>,
    /// What the core leaves for the output projection.
    pub(super) mixed: Source,
    pub(super) output: Target,
}

impl Mixer {
    pub fn load(loader: &mut Loader, layer: usize, ports: Ports) -> Result<Self> {
        loader.scoped(|loader| match &loader.spec.layers[layer].mixer {
            MixerSpec::Attention(spec) => Attention::load(loader, spec, layer, ports),
            MixerSpec::Latent(spec) => LatentAttention::load(loader, spec, layer, ports),
            MixerSpec::Delta(spec) => DeltaRule::load(loader, spec, layer, ports),
        })
    }

    pub fn mix(&self, step: &mut Step) -> Result<()> {
        self.core.mix(step)
    }

    /// The buffers that [`Self::mix`] leaves for [`Self::write`].
    pub fn pending(&self) -> impl Iterator<Item = Buffer> {
        let gated = if let Source::Gated { up, .. } = self.mixed { Some(up) } else { None };
        gated.into_iter().chain([self.mixed.buffer()])
    }

    /// Projects the mixed rows onto the output.
    pub fn write(&self, step: &mut Step) -> Result<()> {
        step.project(self.mixed, &[self.output])
    }
}
