//! Checks of the operations on streams.

use super::{BufferShape, Ledger, distinct, parts, require};
use crate::{Buffer, MAX_STREAMS, Match, Reading, Result, Sinkhorn, Writing};

/// The width of [`Sinkhorn`]'s rows.
fn mixing_len(streams: usize) -> Result<usize> {
    require((1..=MAX_STREAMS).contains(&streams), "there are too many streams")?;
    Ok(streams * (streams + 2))
}

impl Ledger {
    pub(super) fn admit_sinkhorn(&self, sinkhorn: &Sinkhorn) -> Result<()> {
        let len = mixing_len(sinkhorn.streams)?;
        require(self.buffer(sinkhorn.rows)?.width == len, "the logits do not match the streams")?;
        self.require_len(sinkhorn.scales, 3)?;
        self.require_len(sinkhorn.bias, len)
    }

    pub(super) fn admit_reading(&mut self, streams: Buffer, reading: Reading, output: Buffer) -> Result<()> {
        let (BufferShape { live, width: all, .. }, width) =
            (self.buffer(streams)?, self.buffer(output)?.width);
        let mixing_len = mixing_len(parts(all, width)?)?;
        let weights = match reading {
            Reading::Mean => None,
            Reading::Mixed(weights) => Some((weights, mixing_len)),
            Reading::Gated(logits) => Some((logits, all)),
        };
        self.admit_weights(weights, live, streams, output)?;
        self.produce(output, live, width)
    }

    pub(super) fn admit_writing(&mut self, input: Buffer, writing: Writing, streams: Buffer) -> Result<()> {
        let (BufferShape { live, width, .. }, all) = (self.buffer(input)?, self.buffer(streams)?.width);
        let count = parts(all, width)?;
        let mixing_len = mixing_len(count)?;
        let weights = match writing {
            Writing::Fill => None,
            Writing::Mixed(weights) => Some((weights, mixing_len)),
            Writing::Gated(logits) => Some((logits, count)),
        };
        self.admit_weights(weights, live, input, streams)?;
        if weights.is_some() {
            self.require_shape(streams, live, all)
        } else {
            self.produce(streams, live, all)
        }
    }

    /// Checks a buffer of weights, if there is one, against its width.
    fn admit_weights(
        &self,
        weights: Option<(Buffer, usize)>,
        rows: usize,
        input: Buffer,
        output: Buffer,
    ) -> Result<()> {
        weights.map_or(Ok(()), |(weights, width)| self.require_shape(weights, rows, width))?;
        distinct(output, weights.map(|(weights, _)| weights).into_iter().chain([input]))
    }

    pub(super) fn admit_match(&mut self, &Match { query, key, value, output }: &Match) -> Result<()> {
        let (BufferShape { live, width: all, .. }, width) = (self.buffer(query)?, self.buffer(value)?.width);
        parts(all, width)?;
        self.require_shape(key, live, all)?;
        self.require_shape(value, live, width)?;
        distinct(output, [query, key, value])?;
        self.produce(output, live, all)
    }
}
