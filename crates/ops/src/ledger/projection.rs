//! Checks of linear layers and experts.

use super::{BufferShape, Ledger, SetShape, distinct, lookup, require};
use crate::{Batch, Buffer, Experts, Result, Source, Target, Usage, WeightSet};

impl Ledger {
    fn admit_source(&self, batch: &Batch, source: Source) -> Result<BufferShape> {
        let input = self.buffer(source.buffer())?;
        match source {
            Source::Plain(_) | Source::Silu(..) => {}
            Source::Normed(_, norm) => self.require_len(norm.weight, input.width)?,
            Source::Gated { up, .. } => self.require_shape(up, input.live, input.width)?,
        }
        let known = input.live == batch.rows().len() || input.live == batch.wanted().count();
        require(known, "a source holds neither the batch's rows nor its wanted rows")?;
        Ok(input)
    }

    /// Gives `output` rows of `width`, which it must have already if they are added to.
    fn produce_sum(&mut self, output: Buffer, rows: usize, width: usize, accumulate: bool) -> Result<()> {
        if accumulate { self.require_shape(output, rows, width) } else { self.produce(output, rows, width) }
    }

    pub(super) fn admit_project(&mut self, batch: &Batch, source: Source, targets: &[Target]) -> Result<()> {
        let input = self.admit_source(batch, source)?;
        let up = if let Source::Gated { up, .. } = source { Some(up) } else { None };
        for (index, target) in targets.iter().enumerate() {
            let weight = lookup(&self.weights, target.weight.0)?;
            require(weight.usage != Usage::Lookup, "a lookup table cannot be projected")?;
            require(weight.cols == input.width, "a weight does not match its source")?;
            let earlier = targets[..index].iter().map(|earlier| earlier.output);
            distinct(target.output, earlier.chain(up).chain([source.buffer()]))?;
            target.bias.map_or(Ok(()), |bias| self.require_len(bias, weight.rows))?;
            self.produce_sum(target.output, input.live, weight.rows, target.accumulate)?;
        }
        Ok(())
    }

    pub(super) fn admit_heads(&mut self, input: Buffer, weights: WeightSet, output: Buffer) -> Result<()> {
        let (SetShape { count, rows, cols }, live) = (self.set(weights)?, self.buffer(input)?.live);
        self.require_shape(input, live, count * cols)?;
        distinct(output, [input])?;
        self.produce(output, live, count * rows)
    }

    pub(super) fn admit_experts(&mut self, batch: &Batch, experts: &Experts) -> Result<()> {
        let Experts { source, routing, shared, output, .. } = *experts;
        let BufferShape { live, width, .. } = self.admit_source(batch, source)?;
        let (gate, down) = (self.set(experts.gate)?, self.set(experts.down)?);
        let fits = gate == self.set(experts.up)?
            && gate.cols == width
            && (down.count, down.cols) == (gate.count, gate.rows);
        require(fits, "the experts' matrices do not match")?;
        require((1..=gate.count).contains(&routing.chosen), "there are not so many experts")?;
        self.require_shape(routing.logits, live, gate.count)?;
        routing.bias.map_or(Ok(()), |bias| self.require_len(bias, gate.count))?;
        if let Some(shared) = shared {
            self.require_shape(shared.rows, live, down.rows)?;
            shared.gate.map_or(Ok(()), |gate| self.require_shape(gate, live, 1))?;
            distinct(output, shared.gate.into_iter().chain([shared.rows]))?;
        }
        distinct(output, [routing.logits])?;
        self.produce_sum(output, live, down.rows, experts.accumulate)
    }
}
