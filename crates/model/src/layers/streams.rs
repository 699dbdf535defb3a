//! Residuals of several streams, and the two ways in which a sublayer connects to them.

use ettin_ops::{Buffer, Norm, Op, Reading, Sinkhorn, Source, Writing};

use super::projection::Projection;
use super::{Ports, Step};
use crate::Result;
use crate::loader::Loader;
use crate::names::Name;

#[derive(Clone, Copy)]
pub(crate) struct Streams {
    pub count: usize,
    /// Channels in them all.
    pub width: usize,
    pub all: Buffer,
    /// One stream wide: a sublayer's input, and then its output.
    pub hidden: Buffer,
}

impl Streams {
    pub fn load(loader: &mut Loader) -> Self {
        let (count, hidden_size) = (loader.spec.residual.streams(), loader.spec.hidden_size);
        let width = count * hidden_size;
        Self { count, width, all: loader.scratch(width), hidden: loader.scratch(hidden_size) }
    }

    /// For a sublayer that reads `input`, which is made from `hidden`.
    pub fn ports(&self, input: Source) -> Ports {
        Ports { input, output: self.hidden, accumulate: false }
    }

    /// Collapses the streams into `hidden`.
    pub fn read(&self, step: &mut Step, reading: Reading) -> Result<()> {
        step.run(Op::ReadStreams { streams: self.all, reading, output: self.hidden })
    }

    /// Puts `hidden` into the streams.
    pub fn write(&self, step: &mut Step, writing: Writing) -> Result<()> {
        step.run(Op::WriteStreams { input: self.hidden, writing, streams: self.all })
    }
}

/// GLM's connection: weights to read, write and mix the streams, projected from them all.
pub(crate) struct MixedStreams {
    streams: Streams,
    projection: Projection,
    sinkhorn: Sinkhorn,
}

impl MixedStreams {
    /// Its weights' buffer stays claimed, for the sublayer that is loaded next.
    pub fn load(
        loader: &mut Loader,
        streams: Streams,
        [logits, bias, scales]: [Name; 3],
        norm: Norm,
        (rounds, epsilon): (usize, f32),
    ) -> Result<Self> {
        let len = streams.count * (streams.count + 2);
        let mut projection = Projection::of(Source::Normed(streams.all, norm), streams.width);
        let sinkhorn = Sinkhorn {
            rows: projection.add_precise(loader, logits, len)?,
            streams: streams.count,
            scales: loader.constants(scales, [3, 1])?,
            bias: loader.constants(bias, [len, 1])?,
            rounds,
            epsilon,
        };
        Ok(Self { streams, projection, sinkhorn })
    }

    pub fn read(&self, step: &mut Step) -> Result<()> {
        self.projection.run(step)?;
        step.run(Op::Sinkhorn(self.sinkhorn))?;
        self.streams.read(step, Reading::Mixed(self.sinkhorn.rows))
    }

    /// The buffers that [`Self::read`] leaves for [`Self::write`].
    pub fn pending(&self) -> [Buffer; 2] {
        [self.streams.all, self.sinkhorn.rows]
    }

    pub fn write(&self, step: &mut Step) -> Result<()> {
        self.streams.write(step, Writing::Mixed(self.sinkhorn.rows))
    }
}

/// Qwen's connection: the streams are normalised apart, and read through a low-rank gate.
pub(crate) struct GatedStreams {
    streams: Streams,
    norm: Norm,
    normed: Buffer,
    down: Projection,
    up: Projection,
    gate: Buffer,
    /// The logits of the write weights. The head's connection has none.
    writing: Option<Buffer>,
}

impl GatedStreams {
    /// For a sublayer, which is loaded next: the write weights' buffer stays claimed.
    pub fn load(loader: &mut Loader, streams: Streams, names: [Name; 5], rank: usize) -> Result<Self> {
        let [norm, down, up, write, down_write] = names;
        let [down, write] = Name::or_joined([down, write], [rank, streams.count], down_write);
        Self::with(loader, streams, [norm, down, up], Some(write), rank)
    }

    /// For the head, which only reads.
    pub fn load_final(loader: &mut Loader, streams: Streams, names: [Name; 3], rank: usize) -> Result<Self> {
        Self::with(loader, streams, names, None, rank)
    }

    fn with(
        loader: &mut Loader,
        streams: Streams,
        [norm, down_name, up_name]: [Name; 3],
        write: Option<Name>,
        rank: usize,
    ) -> Result<Self> {
        let normed = loader.scratch(streams.width);
        let mut down = Projection::of(Source::Plain(normed), streams.width);
        let low = down.add(loader, down_name, rank)?;
        let writing = write.map(|name| down.add_precise(loader, name, streams.count)).transpose()?;
        let mut up = Projection::of(Source::Silu(low, (streams.count as f32).recip()), rank);
        let gate = up.add(loader, up_name, streams.width)?;
        [normed, low, gate].into_iter().for_each(|buffer| loader.release(buffer));
        Ok(Self { streams, norm: loader.norm(norm, streams.width)?, normed, down, up, gate, writing })
    }

    pub fn read(&self, step: &mut Step) -> Result<()> {
        let Self { streams, norm, normed, .. } = *self;
        let group_width = streams.width / streams.count;
        step.run(Op::Normalise { input: streams.all, norm, group_width, output: normed })?;
        self.down.run(step)?;
        self.up.run(step)?;
        Streams { all: normed, ..streams }.read(step, Reading::Gated(self.gate))
    }

    /// The buffers that [`Self::read`] leaves for [`Self::write`].
    pub fn pending(&self) -> impl Iterator<Item = Buffer> {
        self.writing.into_iter().chain([self.streams.all])
    }

    pub fn write(&self, step: &mut Step) -> Result<()> {
        self.writing.map_or(Ok(()), |logits| self.streams.write(step, Writing::Gated(logits)))
    }
}
