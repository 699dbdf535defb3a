//! The two ends of a decoder: the embedding table, and the final norm and head.

use ettin_ops::{Buffer, Op, Source, Target, Usage, Weight};

use super::Step;
use crate::loader::Loader;
use crate::{ModelSpec, Result, Scratch, names};

impl ModelSpec {
    pub(crate) fn residual(&self) -> Scratch {
        Scratch { role: "residual", width: self.hidden_size }
    }

    pub(crate) fn logits(&self) -> Scratch {
        Scratch { role: "logits", width: self.vocab_size }
    }
}

pub(crate) struct Ends {
    table: Weight,
    pub residual: Buffer,
    normed: Source,
    head: Target,
}

impl Ends {
    pub fn load(loader: &mut Loader) -> Result<Self> {
        let spec = loader.spec;
        let usage = if spec.tied_head { Usage::Projection } else { Usage::Lookup };
        let table = loader.matrix(names::EMBEDDING, spec.vocab_size, spec.hidden_size, usage)?;
        let head = if spec.tied_head {
            Target { weight: table, bias: None, output: loader.buffer(spec.logits())?, accumulate: false }
        } else {
            loader.linear(names::HEAD, spec.residual(), spec.logits(), false)?
        };
        let normed = loader.normed(names::FINAL_NORM, spec.residual())?;
        Ok(Self { table, residual: loader.buffer(spec.residual())?, normed, head })
    }

    pub fn embed(&self, step: &mut Step) -> Result<()> {
        step.run(Op::Embed { table: self.table, output: self.residual })
    }

    /// Computes the logits of the residual's rows.
    pub fn logits(&self, step: &mut Step) -> Result<Buffer> {
        step.project(self.normed, &[self.head])?;
        Ok(self.head.output)
    }
}
