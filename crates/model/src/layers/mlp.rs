//! A pre-norm SwiGLU feed-forward layer.

use ettin_ops::{Source, Target};

use super::Step;
use crate::loader::Loader;
use crate::{MlpSpec, Result, Scratch, names};

impl MlpSpec {
    pub(crate) fn scratch(&self) -> [Scratch; 2] {
        ["gate", "up"].map(|role| Scratch { role, width: self.width })
    }
}

pub(crate) struct Mlp {
    input: Source,
    gate_up: [Target; 2],
    down: Target,
}

impl Mlp {
    pub fn load(loader: &mut Loader, spec: &MlpSpec, layer: usize) -> Result<Self> {
        let residual = loader.spec.residual();
        let [gate, up] = spec.scratch();
        Ok(Self {
            input: loader.normed(names::MLP_NORM.of(layer), residual)?,
            gate_up: [
                loader.linear(names::GATE.of(layer), residual, gate, spec.bias)?,
                loader.linear(names::UP.of(layer), residual, up, spec.bias)?,
            ],
            down: Target {
                accumulate: true,
                ..loader.linear(names::DOWN.of(layer), up, residual, spec.bias)?
            },
        })
    }

    /// Adds the layer's output to the residual.
    pub fn add(&self, step: &mut Step) -> Result<()> {
        let [gate, up] = self.gate_up.map(|target| target.output);
        step.project(self.input, &self.gate_up)?;
        step.project(Source::Gated { gate, up }, &[self.down])
    }
}
