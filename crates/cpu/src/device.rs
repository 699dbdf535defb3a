//! The device's resources, and the dispatch of operations to kernels.

use std::marker::PhantomData;
use std::mem::take;

use bytemuck::{cast_slice, cast_slice_mut};
use ettin_formats::Matrix;
use ettin_ops::{
    Batch, Buffer, Cache, CacheShape, Device, Input, Ledger, Op, Precision, Result, Rope, RopeSpec, Source,
    Target, Usage, Vector, Weight,
};

use crate::attention::{self, Attention, Pages};
use crate::matmul::{self, Layer, MAX_TARGETS, Projection, Rows, Weights};
use crate::memory::{Arena, Disjoint, Memory};
use crate::rotary::Rotary;
use crate::simd::{Isa, Simd};
use crate::workers::Workers;

/// Rows of a tied table that are read from its file before their pages are released again.
const LOOKUPS_PER_RELEASE: usize = 16;

pub struct Cpu<S> {
    isa: Isa,
    precision: Precision,
    workers: Workers,
    ledger: Ledger,
    arena: Arena,
    weights: Vec<Weights>,
    vectors: Vec<Vec<f32>>,
    ropes: Vec<Rotary>,
    buffers: Vec<Memory>,
    caches: Vec<Pages>,
    projection: matmul::Scratch,
    attention: attention::Scratch,
    simd: PhantomData<S>,
}

/// The number of values in a buffer's live rows.
fn live_len(ledger: &Ledger, buffer: Buffer) -> Result<usize> {
    ledger.buffer(buffer).map(|shape| shape.live * shape.width)
}

fn live<'a>(ledger: &Ledger, buffers: &'a [Memory], buffer: Buffer) -> Result<&'a [f32]> {
    live_len(ledger, buffer).map(|len| &cast_slice(&buffers[buffer.0])[..len])
}

fn live_mut<'a>(ledger: &Ledger, buffers: &'a mut [Memory], buffer: Buffer) -> Result<&'a mut [f32]> {
    live_len(ledger, buffer).map(|len| &mut cast_slice_mut(&mut buffers[buffer.0])[..len])
}

impl<S: Simd> Cpu<S> {
    pub fn new(isa: Isa, threads: usize, precision: Precision) -> Result<Self> {
        Ok(Self {
            isa,
            precision,
            workers: Workers::new(threads)?,
            ledger: Ledger::default(),
            arena: Arena::default(),
            weights: Vec::new(),
            vectors: Vec::new(),
            ropes: Vec::new(),
            buffers: Vec::new(),
            caches: Vec::new(),
            projection: matmul::Scratch::default(),
            attention: attention::Scratch::default(),
            simd: PhantomData,
        })
    }

    fn embed(&mut self, batch: &Batch, table: Weight, output: Buffer) -> Result<()> {
        let (table, rows) = (&self.weights[table.0], batch.rows());
        let output = live_mut(&self.ledger, &mut self.buffers, output)?;
        self.workers.for_rows(output, table.matrix.cols(), 0, |row, out, _| {
            match rows[row].input {
                Input::Token(token) => table.matrix.decode_row(token as usize, out),
                Input::Embedding(start) => out.copy_from_slice(&batch.embeddings[start..][..out.len()]),
            }
            if row % LOOKUPS_PER_RELEASE == 0 {
                table.release_file();
            }
        })
    }

    fn project(
        &mut self,
        source: Source,
        targets: &[Target],
        outputs: &mut [Memory; MAX_TARGETS],
    ) -> Result<()> {
        let shape = self.ledger.buffer(source.buffer())?;
        let rows = live(&self.ledger, &self.buffers, source.buffer())?;
        let source = match source {
            Source::Plain(_) => Rows::Plain(rows),
            Source::Normed(_, norm) => {
                Rows::Normed { rows, weights: &self.vectors[norm.weight.0], epsilon: norm.epsilon }
            }
            Source::Gated { up, .. } => {
                Rows::Gated { gate: rows, up: live(&self.ledger, &self.buffers, up)? }
            }
        };
        let mut layers = [const { None }; MAX_TARGETS];
        for ((layer, target), output) in layers.iter_mut().zip(targets).zip(outputs) {
            *layer = Some(Layer {
                weights: &self.weights[target.weight.0],
                bias: target.bias.map(|bias| &*self.vectors[bias.0]),
                output: Disjoint::new(cast_slice_mut(output)),
                accumulate: target.accumulate,
            });
        }
        let projection =
            Projection { source, rows: shape.live, cols: shape.width, layers, arena: &self.arena };
        projection.run::<S>(&mut self.workers, &mut self.projection)
    }

    /// Runs `work` with the `outputs` moved out of the device, so that it can borrow its inputs.
    fn writing(
        &mut self,
        outputs: impl Iterator<Item = Buffer> + Clone,
        work: impl FnOnce(&mut Self, &mut [Memory; MAX_TARGETS]) -> Result<()>,
    ) -> Result<()> {
        let mut taken: [Memory; MAX_TARGETS] = Default::default();
        for (memory, output) in taken.iter_mut().zip(outputs.clone()) {
            *memory = take(&mut self.buffers[output.0]);
        }
        let result = work(self, &mut taken);
        for (memory, output) in taken.into_iter().zip(outputs) {
            self.buffers[output.0] = memory;
        }
        result
    }

    fn select(&mut self, batch: &Batch, input: Buffer, output: Buffer) -> Result<()> {
        let row_bytes = self.ledger.buffer(input)?.width * size_of::<f32>();
        for (kept, row) in batch.wanted().enumerate() {
            let source = row * row_bytes..(row + 1) * row_bytes;
            match self.buffers.get_disjoint_mut([input.0, output.0]) {
                Ok([input, output]) => {
                    output[kept * row_bytes..][..row_bytes].copy_from_slice(&input[source])
                }
                Err(_) => self.buffers[input.0].copy_within(source, kept * row_bytes),
            }
        }
        Ok(())
    }
}

impl<S: Simd> Device for Cpu<S> {
    fn describe(&self) -> String {
        let threads = self.workers.threads();
        format!("CPU, {}, {threads} thread{}", self.isa.name(), if threads == 1 { "" } else { "s" })
    }

    fn load_weight(&mut self, matrix: &Matrix, usage: Usage) -> Result<Weight> {
        self.weights.push(Weights::load::<S>(
            matrix,
            usage,
            self.precision,
            &mut self.arena,
            &mut self.workers,
        )?);
        Ok(self.ledger.add_weight(matrix, usage))
    }

    fn load_vector(&mut self, values: &[f32]) -> Result<Vector> {
        self.vectors.push(values.to_vec());
        Ok(self.ledger.add_vector(values.len()))
    }

    fn load_rope(&mut self, spec: &RopeSpec) -> Result<Rope> {
        let rope = self.ledger.add_rope(spec)?;
        self.ropes.push(Rotary::new(spec));
        Ok(rope)
    }

    fn alloc_buffer(&mut self, rows: usize, width: usize) -> Result<Buffer> {
        let bytes = rows.saturating_mul(width).saturating_mul(size_of::<f32>());
        self.buffers.push(Memory::dense(bytes, "activations")?);
        Ok(self.ledger.add_buffer(rows, width))
    }

    fn alloc_cache(&mut self, shape: CacheShape) -> Result<Cache> {
        self.caches.push(Pages::new(shape)?);
        Ok(self.ledger.add_cache(shape))
    }

    fn begin(&mut self, _batch: &Batch) -> Result<()> {
        self.ropes.iter_mut().for_each(Rotary::forget_step);
        Ok(())
    }

    fn run(&mut self, batch: &Batch, op: &Op) -> Result<()> {
        self.ledger.admit(batch, op)?;
        match *op {
            Op::Embed { table, output } => self.embed(batch, table, output),
            Op::Project { source, targets } => targets.chunks(MAX_TARGETS).try_for_each(|targets| {
                let outputs = targets.iter().map(|target| target.output);
                self.writing(outputs, |device, outputs| device.project(source, targets, outputs))
            }),
            Op::Rotate { rows, head_width, norm, rope } => {
                let rows = live_mut(&self.ledger, &mut self.buffers, rows)?;
                let norm = norm.map(|norm| (&*self.vectors[norm.weight.0], norm.epsilon));
                self.ropes[rope.0].run::<S>(&mut self.workers, batch, rows, head_width, norm)
            }
            Op::Attend { query, key, value, cache, scale, mask, output } => {
                self.writing(std::iter::once(output), |device, [output, ..]| {
                    let [queries, keys, values] =
                        [query, key, value].map(|input| live(&device.ledger, &device.buffers, input));
                    let output = Disjoint::new(cast_slice_mut(output));
                    let attention = Attention {
                        batch,
                        queries: queries?,
                        keys: keys?,
                        values: values?,
                        scale,
                        mask,
                        output,
                    };
                    attention.run::<S>(
                        &mut device.workers,
                        &mut device.caches[cache.0],
                        &mut device.attention,
                    )
                })
            }
            Op::Select { input, output } => self.select(batch, input, output),
        }
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, rows: &[f32]) -> Result<()> {
        self.ledger.admit_write(buffer, rows.len())?;
        live_mut(&self.ledger, &mut self.buffers, buffer)?.copy_from_slice(rows);
        Ok(())
    }

    fn read(&mut self, buffer: Buffer) -> Result<&[f32]> {
        live(&self.ledger, &self.buffers, buffer)
    }
}
