//! Llama, MiMo and Qwen up to 3.5: each sublayer reads one normalised residual, and adds to it.

use ettin_ops::Buffer;

use super::Network;
use crate::layers::{Ends, FeedForward, Mixer, Ports, Step};
use crate::loader::Loader;
use crate::{Result, names};

struct PreNorm {
    residual: Buffer,
    ends: Ends,
    layers: Vec<(Mixer, FeedForward)>,
}

pub(super) fn load(loader: &mut Loader) -> Result<Box<dyn Network>> {
    let hidden_size = loader.spec.hidden_size;
    let residual = loader.scratch(hidden_size);
    let ports = |input| Ports { input, output: residual, accumulate: true };
    let normed = loader.normed(loader.final_norm_name(), residual)?;
    let ends = Ends::load(loader, normed)?;
    let layers = loader.layers(|loader, layer| {
        let normed = loader.normed(names::MIXER_NORM.of(layer), residual)?;
        let mixer = Mixer::load(loader, layer, ports(normed))?;
        let normed = loader.normed(names::feed_forward_norm(layer, hidden_size), residual)?;
        Ok((mixer, FeedForward::load(loader, layer, ports(normed))?))
    })?;
    Ok(Box::new(PreNorm { residual, ends, layers }))
}

impl Network for PreNorm {
    fn residual(&self) -> Buffer {
        self.residual
    }

    fn embed(&self, step: &mut Step) -> Result<()> {
        self.ends.embed(step)
    }

    fn layer(&mut self, step: &mut Step, index: usize) -> Result<()> {
        let (mixer, feed_forward) = &self.layers[index];
        if !mixer.mix_wanted(step, index + 1 == self.layers.len(), [self.residual])? {
            return Ok(());
        }
        mixer.write(step)?;
        feed_forward.run(step)
    }

    fn ends(&self) -> Ends {
        self.ends
    }

    fn collapse(&self, _step: &mut Step) -> Result<()> {
        Ok(())
    }
}
