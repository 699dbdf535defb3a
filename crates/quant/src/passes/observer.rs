//! A device that passes everything on to another, and records or disturbs the linear layers on the way.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ettin_formats::Matrix;
use ettin_ops::{
    Batch, Buffer, Cache, CacheShape, Device, Experts, Gating, IndexCache, IndexShape, Op, Result, Rope,
    RopeSpec, Source, State, StateShape, Target, Unit, Usage, Vector, Weight, WeightSet,
};
use ndarray::{Array1, Array2};

use super::Inputs;
use crate::algebra::median;
use crate::layout::Weights;

/// Errors like those of quantizing.
#[derive(Default)]
pub struct Noise {
    /// For some of the block's matrices, the RMS on each output.
    pub outputs: HashMap<usize, Array1<f32>>,
    /// On the sum of the routed experts, the mean square as a share of its own.
    pub routed: f32,
}

#[derive(Default)]
pub(super) enum Task {
    #[default]
    Run,
    Record(Inputs),
    Disturb(Noise, fastrand::Rng),
}

/// Outputs of a device's weight that are those of one of the block's matrices, from its row `start` on.
struct Part {
    matrix: usize,
    outputs: Range<usize>,
    start: usize,
}

pub(super) struct Observer {
    device: Box<dyn Device>,
    task: Arc<Mutex<Task>>,
    matrices: Vec<Weights>,
    parts: HashMap<usize, Vec<Part>>,
    vectors: HashMap<usize, Vec<f32>>,
    widths: HashMap<usize, usize>,
}

/// A value with a mean square of 1. Later layers sum many, so its distribution does not matter.
pub(super) fn jitter(rng: &mut fastrand::Rng) -> f32 {
    (rng.f32() - 0.5) * 12f32.sqrt()
}

impl Observer {
    pub fn new(device: Box<dyn Device>, matrices: Vec<Weights>, task: Arc<Mutex<Task>>) -> Self {
        Self {
            device,
            task,
            matrices,
            parts: HashMap::new(),
            vectors: HashMap::new(),
            widths: HashMap::new(),
        }
    }

    fn rows(&mut self, buffer: Buffer) -> Result<Array2<f32>> {
        let (width, values) = (self.widths[&buffer.0], self.device.read(buffer)?.to_vec());
        Ok(Array2::from_shape_vec((values.len() / width, width), values).expect("whole rows"))
    }

    fn set_rows(&mut self, buffer: Buffer, rows: &Array2<f32>) -> Result<()> {
        self.device.write(buffer, rows.as_slice().expect("rows in order"))
    }

    /// Devices fuse a source's last step, so it is taken again here.
    fn source(&mut self, source: Source) -> Result<Array2<f32>> {
        let mut rows = self.rows(source.buffer())?;
        match source {
            Source::Plain(_) => {}
            Source::Normed(_, norm) => {
                for mut row in rows.rows_mut() {
                    let factor = (row.dot(&row) / row.len() as f32 + norm.epsilon).sqrt().recip();
                    row.iter_mut()
                        .zip(&self.vectors[&norm.weight.0])
                        .for_each(|(value, weight)| *value *= factor * weight);
                }
            }
            Source::Silu(_, factor) => rows.mapv_inplace(|value| Gating::Silu.apply(value * factor, 1.0)),
            Source::Gated { up, gating, .. } => {
                rows.zip_mut_with(&self.rows(up)?, |gate, &up| *gate = gating.apply(*gate, up));
            }
        }
        Ok(rows)
    }

    fn record(&mut self, batch: &Batch, op: &Op, inputs: &mut Inputs) -> Result<()> {
        match *op {
            Op::Project { source, targets } => {
                let parts = targets.iter().flat_map(|target| &self.parts[&target.weight.0]);
                let readers = Vec::from_iter(parts.map(|part| part.matrix));
                if !readers.is_empty() {
                    inputs.add(&readers, self.source(source)?);
                }
                // Nothing follows the head, and it is the largest product.
                if readers.iter().any(|&matrix| self.matrices[matrix].name == "lm_head") {
                    return Ok(());
                }
            }
            Op::Experts(op) => {
                inputs.add_routed(self.source(op.source)?, self.rows(op.routing.logits)?, op.gating)
            }
            _ => {}
        }
        self.device.run(batch, op)
    }

    fn disturb(&mut self, target: &Target, noise: &Noise, rng: &mut fastrand::Rng) -> Result<()> {
        if !self.parts[&target.weight.0].iter().any(|part| noise.outputs.contains_key(&part.matrix)) {
            return Ok(());
        }
        let mut rows = self.rows(target.output)?;
        for Part { matrix, outputs, start } in &self.parts[&target.weight.0] {
            let Some(sizes) = noise.outputs.get(matrix) else { continue };
            for mut row in rows.rows_mut() {
                outputs
                    .clone()
                    .zip(*start..)
                    .for_each(|(output, own)| row[output] += sizes[own] * jitter(rng));
            }
        }
        self.set_rows(target.output, &rows)
    }

    fn disturb_routed(
        &mut self,
        batch: &Batch,
        op: Experts,
        share: f32,
        rng: &mut fastrand::Rng,
    ) -> Result<()> {
        let before = self.rows(op.output)?;
        self.device.run(batch, &Op::Experts(Experts { shared: None, accumulate: false, ..op }))?;
        let routed = self.rows(op.output)?;
        let size =
            (share * median(routed.rows().into_iter().map(|row| row.dot(&row) / row.len() as f32))).sqrt();
        if !before.is_empty() {
            self.set_rows(op.output, &before)?;
        }
        self.device.run(batch, &Op::Experts(op))?;
        let rows = self.rows(op.output)?.mapv_into(|value| value + size * jitter(rng));
        self.set_rows(op.output, &rows)
    }
}

impl Device for Observer {
    fn run(&mut self, batch: &Batch, op: &Op) -> Result<()> {
        let task = Arc::clone(&self.task);
        match (&mut *task.lock().expect("no panic"), *op) {
            (Task::Record(inputs), _) => self.record(batch, op, inputs),
            (Task::Disturb(noise, rng), Op::Project { targets, .. }) => {
                self.device.run(batch, op)?;
                targets.iter().try_for_each(|target| self.disturb(target, noise, rng))
            }
            (Task::Disturb(noise, rng), Op::Experts(op)) if noise.routed > 0.0 => {
                self.disturb_routed(batch, op, noise.routed, rng)
            }
            _ => self.device.run(batch, op),
        }
    }

    fn load_weight(&mut self, matrix: &Matrix, usage: Usage) -> Result<Weight> {
        let weight = self.device.load_weight(matrix, usage)?;
        let parts = self.matrices.iter().enumerate().flat_map(|(index, own)| {
            own.rows_in(matrix).map(move |(outputs, start)| Part { matrix: index, outputs, start })
        });
        self.parts.insert(weight.0, parts.collect());
        Ok(weight)
    }

    fn load_vector(&mut self, values: &[f32]) -> Result<Vector> {
        self.device.load_vector(values).inspect(|vector| _ = self.vectors.insert(vector.0, values.to_vec()))
    }

    fn alloc_buffer(&mut self, rows: usize, width: usize) -> Result<Buffer> {
        self.device.alloc_buffer(rows, width).inspect(|buffer| _ = self.widths.insert(buffer.0, width))
    }

    fn describe(&self) -> String {
        self.device.describe()
    }

    fn state_layout(&self) -> String {
        self.device.state_layout()
    }

    fn load_set(&mut self, matrices: &[Matrix]) -> Result<WeightSet> {
        self.device.load_set(matrices)
    }

    fn load_rope(&mut self, spec: &RopeSpec) -> Result<Rope> {
        self.device.load_rope(spec)
    }

    fn alloc_cache(&mut self, shape: CacheShape) -> Result<Cache> {
        self.device.alloc_cache(shape)
    }

    fn alloc_index(&mut self, shape: IndexShape) -> Result<IndexCache> {
        self.device.alloc_index(shape)
    }

    fn alloc_state(&mut self, shape: StateShape) -> Result<State> {
        self.device.alloc_state(shape)
    }

    fn copy(&mut self, from: Unit, to: Unit) -> Result<()> {
        self.device.copy(from, to)
    }

    fn export(&mut self, unit: Unit, out: &mut Vec<u8>) -> Result<()> {
        self.device.export(unit, out)
    }

    fn import(&mut self, unit: Unit, bytes: &[u8]) -> Result<()> {
        self.device.import(unit, bytes)
    }

    fn begin(&mut self, batch: &Batch) -> Result<()> {
        self.device.begin(batch)
    }

    fn finish(&mut self) -> Result<()> {
        self.device.finish()
    }

    fn write(&mut self, buffer: Buffer, rows: &[f32]) -> Result<()> {
        self.device.write(buffer, rows)
    }

    fn read(&mut self, buffer: Buffer) -> Result<&[f32]> {
        self.device.read(buffer)
    }
}
