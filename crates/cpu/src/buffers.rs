//! Activations and constants, by their handles.

use std::mem::take;

use bytemuck::cast_slice;
use ettin_ops::{Buffer, BufferShape, Ledger, Norm, Result, Rope, RopeSpec, Vector};

use crate::memory::Memory;

/// What operations read. Its methods take only handles that the ledger has admitted.
#[derive(Default)]
pub struct Buffers {
    pub ledger: Ledger,
    pub memory: Vec<Memory>,
    pub vectors: Vec<Vec<f32>>,
    pub ropes: Vec<RopeSpec>,
}

impl Buffers {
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
    pub fn rows(&self, buffer: Buffer) -> &[f32] {
        &cast_slice(&self.memory[buffer.0])[..self.live(buffer) * self.width(buffer)]
    }

    pub fn row(&self, buffer: Buffer, row: usize) -> &[f32] {
        &self.rows(buffer)[row * self.width(buffer)..][..self.width(buffer)]
    }

    pub fn vector(&self, vector: Vector) -> &[f32] {
        &self.vectors[vector.0]
    }

    /// A norm's weights and epsilon.
    pub fn norm(&self, norm: Norm) -> (&[f32], f32) {
        (self.vector(norm.weight), norm.epsilon)
    }

    pub fn rope(&self, rope: Rope) -> &RopeSpec {
        &self.ropes[rope.0]
    }

    /// Lends `work` the live rows of `output`, and all the other buffers.
    pub fn writing(
        &mut self,
        output: Buffer,
        work: impl FnOnce(&Self, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let mut memory = take(&mut self.memory[output.0]);
        let result = work(self, &mut memory.floats_mut()[..self.live(output) * self.width(output)]);
        self.memory[output.0] = memory;
        result
    }
}
