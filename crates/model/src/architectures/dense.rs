//! Llama, Qwen2 and Qwen3: attention and a SwiGLU on one pre-norm residual.

use ettin_ops::Buffer;

use super::{Architecture, Network, dense_spec};
use crate::Result;
use crate::layers::{Attention, Ends, Mlp, Step};
use crate::loader::Loader;

pub(super) const fn named(name: &'static str) -> Architecture {
    Architecture {
        model_type: name,
        gguf_name: name,
        read_config: dense_spec::of_config,
        read_gguf: dense_spec::of_gguf,
        load,
    }
}

struct Dense {
    ends: Ends,
    layers: Vec<(Attention, Mlp)>,
}

fn load(loader: &mut Loader) -> Result<Box<dyn Network>> {
    let ends = Ends::load(loader)?;
    let rope = loader.rope()?;
    let mut layers = Vec::new();
    for (index, spec) in loader.spec.layers.iter().enumerate() {
        layers.push((
            Attention::load(loader, &spec.attention, index, rope)?,
            Mlp::load(loader, &spec.mlp, index)?,
        ));
    }
    Ok(Box::new(Dense { ends, layers }))
}

impl Network for Dense {
    fn residual(&self) -> Buffer {
        self.ends.residual
    }

    fn embed(&self, step: &mut Step) -> Result<()> {
        self.ends.embed(step)
    }

    fn layer(&self, step: &mut Step, index: usize) -> Result<()> {
        let (attention, mlp) = &self.layers[index];
        attention.attend(step)?;
        if index + 1 == self.layers.len() {
            // The cache is complete, so from here on a row matters only if its logits do.
            if step.wanted_rows == 0 {
                return Ok(());
            }
            step.keep_wanted(&[attention.attended, self.residual()])?;
        }
        attention.add_output(step)?;
        mlp.add(step)
    }

    fn logits(&self, step: &mut Step) -> Result<Buffer> {
        self.ends.logits(step)
    }
}
