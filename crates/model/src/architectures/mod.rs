//! The list of architectures, and what each must provide.

mod dense;
mod dense_spec;

use ettin_formats::Checkpoint;
use ettin_ops::Buffer;

use crate::layers::Step;
use crate::loader::Loader;
use crate::{Error, ModelSpec, Result, Settings};

/// A loaded network's forward pass, in the pieces that [`Model`](crate::Model) strings together.
pub(crate) trait Network: Send {
    /// The state that passes from layer to layer.
    fn residual(&self) -> Buffer;

    /// Fills the residual from the batch's inputs.
    fn embed(&self, step: &mut Step) -> Result<()>;

    /// Runs one layer. The last leaves only the wanted rows in the residual, and may stop early if there
    /// are none.
    fn layer(&self, step: &mut Step, index: usize) -> Result<()>;

    /// Computes the logits of the residual's rows.
    fn logits(&self, step: &mut Step) -> Result<Buffer>;
}

type ReadSpec = fn(&'static Architecture, &Checkpoint, &Settings) -> Result<ModelSpec>;

/// How to recognise, read and load one architecture.
pub(crate) struct Architecture {
    model_type: &'static str,
    gguf_name: &'static str,
    read_config: ReadSpec,
    /// Is given the metadata under `gguf_name`.
    read_gguf: ReadSpec,
    pub load: fn(&mut Loader) -> Result<Box<dyn Network>>,
}

static ARCHITECTURES: [Architecture; 3] =
    [dense::named("llama"), dense::named("qwen2"), dense::named("qwen3")];

impl Architecture {
    pub fn of(spec: &ModelSpec) -> Result<&'static Self> {
        let found = ARCHITECTURES.iter().find(|known| known.model_type == spec.architecture);
        found.ok_or_else(|| Error::Invalid(format!("unknown architecture {}", spec.architecture)))
    }

    pub fn claimed(checkpoint: &Checkpoint, settings: &Settings) -> Result<String> {
        settings.require(name_key(checkpoint))
    }

    pub fn read_spec(checkpoint: &Checkpoint, settings: &Settings) -> Result<ModelSpec> {
        let is_gguf = checkpoint.gguf().is_some();
        let name_of = |known: &Self| if is_gguf { known.gguf_name } else { known.model_type };
        let claimed = Self::claimed(checkpoint, settings)?;
        let Some(known) = ARCHITECTURES.iter().find(|known| name_of(known) == claimed) else {
            let names: Vec<_> = ARCHITECTURES.iter().map(name_of).collect();
            return Err(settings
                .unsupported(name_key(checkpoint), &format!("the architectures {}", names.join(", "))));
        };
        let spec = if is_gguf {
            // These files hold weights in a rotated basis.
            settings.refuse_any(&["prism.hadamard"])?;
            (known.read_gguf)(known, checkpoint, &settings.section(known.gguf_name)?)?
        } else {
            (known.read_config)(known, checkpoint, settings)?
        };
        if !spec.rope.frequencies.iter().chain([&spec.rope.magnitude]).all(|value| value.is_finite()) {
            return Err(settings.error("the rope settings give frequencies that are not finite"));
        }
        Ok(spec)
    }
}

fn name_key(checkpoint: &Checkpoint) -> &'static str {
    if checkpoint.gguf().is_some() { "general.architecture" } else { "model_type" }
}
