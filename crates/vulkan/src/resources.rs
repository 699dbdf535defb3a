//! Activations and constants, by their handles.

use std::ops::Range;

use ettin_ops::{Batch, Buffer, BufferShape, Ledger, Result, Rope, RopeSpec, Vector};

use crate::Region;
use crate::queue::Queue;
use crate::step::Step;

/// What every operation works with. Its methods take only handles that the ledger has admitted.
pub struct Resources {
    pub queue: Queue,
    pub step: Step,
    pub ledger: Ledger,
    pub buffers: Vec<Region>,
    pub vectors: Vec<Region>,
    pub ropes: Vec<RopeSpec>,
}

impl Resources {
    pub fn new(queue: Queue) -> Self {
        let (step, ledger) = Default::default();
        Self { queue, step, ledger, buffers: Vec::new(), vectors: Vec::new(), ropes: Vec::new() }
    }

    fn shape(&self, buffer: Buffer) -> BufferShape {
        self.ledger.buffer(buffer).expect("the ledger admitted the handle")
    }

    /// Channels in a row.
    pub fn width(&self, buffer: Buffer) -> usize {
        self.shape(buffer).width
    }

    /// The number of live rows.
    pub fn live(&self, buffer: Buffer) -> usize {
        self.shape(buffer).live
    }

    /// The live rows.
    pub fn rows(&self, buffer: Buffer) -> Region {
        self.some_rows(buffer, 0..self.live(buffer))
    }

    pub fn some_rows(&self, buffer: Buffer, rows: Range<usize>) -> Region {
        let row_bytes = self.width(buffer) * size_of::<f32>();
        self.buffers[buffer.0].part(rows.start * row_bytes..rows.end * row_bytes)
    }

    pub fn vector(&self, vector: Vector) -> Region {
        self.vectors[vector.0]
    }

    /// `[rows, pairs]` of a sine and a cosine.
    pub fn angles(&mut self, batch: &Batch, rope: Rope) -> Result<Region> {
        self.step.angles(&mut self.queue, batch, rope.0, &self.ropes[rope.0])
    }
}
