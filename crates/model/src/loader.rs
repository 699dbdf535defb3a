//! Gives layers their weights, buffers and state. An architecture's `load` runs twice: first with no
//! device, to check every name and shape, and then in earnest.

use ettin_formats::Checkpoint;
use ettin_ops::{Buffer, Cache, Device, Norm, Rope, Source, Target, Usage, Vector, Weight};

use crate::names::Name;
use crate::tensors::Tensors;
use crate::{Error, MemoryPlan, ModelSpec, Result, Scratch, State};

/// The handle given out while checking. No device ever sees it.
const UNLOADED: usize = usize::MAX;

struct Destination<'a> {
    device: &'a mut dyn Device,
    buffers: Vec<(Scratch, Buffer)>,
    caches: Vec<Cache>,
}

pub(crate) struct Loader<'a> {
    pub spec: &'a ModelSpec,
    pub tensors: Tensors<'a>,
    destination: Option<Destination<'a>>,
}

impl<'a> Loader<'a> {
    pub fn checking(checkpoint: &'a Checkpoint, spec: &'a ModelSpec) -> Self {
        Self { spec, tensors: Tensors::new(checkpoint), destination: None }
    }

    /// Allocates the plan first, so that a context that is too large fails before the weights are read.
    pub fn onto(
        checkpoint: &'a Checkpoint,
        spec: &'a ModelSpec,
        plan: &MemoryPlan,
        device: &'a mut dyn Device,
    ) -> Result<Self> {
        let caches = plan.states.iter().map(|&State::Paged(shape)| Ok(device.alloc_cache(shape)?));
        let caches = caches.collect::<Result<_>>()?;
        let buffers = plan
            .buffers
            .iter()
            .map(|&(scratch, rows)| Ok((scratch, device.alloc_buffer(rows, scratch.width)?)));
        let buffers = buffers.collect::<Result<_>>()?;
        Ok(Self {
            destination: Some(Destination { device, buffers, caches }),
            ..Self::checking(checkpoint, spec)
        })
    }

    pub fn buffer(&self, scratch: Scratch) -> Result<Buffer> {
        let Some(to) = &self.destination else { return Ok(Buffer(UNLOADED)) };
        let found = to.buffers.iter().find(|(planned, _)| *planned == scratch);
        found
            .map(|&(_, buffer)| buffer)
            .ok_or_else(|| Error::Invalid(format!("{scratch:?} is not in the plan")))
    }

    pub fn cache(&self, layer: usize) -> Cache {
        self.destination.as_ref().map_or(Cache(UNLOADED), |to| to.caches[layer])
    }

    pub fn rope(&mut self) -> Result<Rope> {
        let Some(to) = &mut self.destination else { return Ok(Rope(UNLOADED)) };
        Ok(to.device.load_rope(&self.spec.rope)?)
    }

    pub fn matrix(&mut self, name: Name, rows: usize, columns: usize, usage: Usage) -> Result<Weight> {
        let matrix = self.tensors.matrix(name, rows, columns)?;
        let Some(to) = &mut self.destination else { return Ok(Weight(UNLOADED)) };
        Ok(to.device.load_weight(&matrix, usage)?)
    }

    /// A linear layer that replaces `output`.
    pub fn linear(&mut self, name: Name, input: Scratch, output: Scratch, bias: bool) -> Result<Target> {
        Ok(Target {
            weight: self.matrix(name, output.width, input.width, Usage::Projection)?,
            bias: bias.then(|| self.vector(name, "bias", output.width)).transpose()?,
            output: self.buffer(output)?,
            accumulate: false,
        })
    }

    pub fn norm(&mut self, name: Name, width: usize) -> Result<Norm> {
        Ok(Norm { weight: self.vector(name, "weight", width)?, epsilon: self.spec.norm_epsilon })
    }

    /// `rows` under the norm `name`, as the input of a projection.
    pub fn normed(&mut self, name: Name, rows: Scratch) -> Result<Source> {
        Ok(Source::Normed(self.buffer(rows)?, self.norm(name, rows.width)?))
    }

    fn vector(&mut self, name: Name, suffix: &str, len: usize) -> Result<Vector> {
        let values = self.tensors.vector(name, suffix, len)?;
        let Some(to) = &mut self.destination else { return Ok(Vector(UNLOADED)) };
        Ok(to.device.load_vector(&values)?)
    }
}
