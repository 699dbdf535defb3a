//! The device that defines each operation: plain loops, f64 sums and no regard for speed.

mod activation;
mod attention;
mod index;
mod projection;
mod recurrence;
mod streams;
mod units;

use std::collections::HashMap;

use ettin_formats::Matrix;

use crate::{
    Batch, Buffer, Cache, CacheShape, Channels, Device, DeviceError, IndexCache, IndexShape, Input, Ledger,
    Norm, Op, Pairing, Result, Rope, RopeSpec, State, StateShape, Unit, Usage, Vector, Weight, WeightSet,
};

/// Runs operations on weights expanded to f32. For tests, and so for small models only.
#[derive(Default)]
pub struct ReferenceDevice {
    ledger: Ledger,
    weights: Vec<Vec<f32>>,
    sets: Vec<Vec<Vec<f32>>>,
    vectors: Vec<Vec<f32>>,
    ropes: Vec<RopeSpec>,
    /// The live rows of each buffer, and their width.
    buffers: Vec<(Vec<f32>, usize)>,
    caches: Vec<attention::Tokens>,
    indexes: Vec<index::Groups>,
    /// Each state's length, and by slot its values after each token that is settled last or logged.
    states: Vec<(usize, Slots<ByToken>)>,
    /// What was exported. The bytes are only a place in this list.
    exported: Vec<units::Contents>,
}

/// What each slot or page holds. One that was never used holds the default.
type Slots<T> = HashMap<usize, T>;
type ByToken = HashMap<usize, Vec<f32>>;

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

pub(crate) fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

fn softmax(logits: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let logits: Vec<f64> = logits.into_iter().collect();
    let largest = logits.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = logits.iter().map(|logit| (logit - largest).exp()).sum();
    logits.iter().map(|logit| (logit - largest).exp() / total).collect()
}

/// The indices of the `count` highest scores, in rising order. Ties go to the lowest index.
fn best(scores: &[f64], count: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
    order.truncate(count);
    order.sort_unstable();
    order
}

/// The sum of `width` values of each row, under its weight.
fn weighted_sum<'a>(width: usize, terms: impl IntoIterator<Item = (f64, &'a [f32])>) -> Vec<f32> {
    let mut sums = vec![0.0; width];
    for (weight, row) in terms {
        sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += weight * f64::from(value));
    }
    sums.into_iter().map(|sum| sum as f32).collect()
}

fn normalise(values: &mut [f32], weights: &[f32], epsilon: f32) {
    let rms = (dot(values, values) / values.len() as f64 + f64::from(epsilon)).sqrt();
    for (value, weight) in values.iter_mut().zip(weights) {
        *value = (f64::from(*value) / rms) as f32 * weight;
    }
}

impl ReferenceDevice {
    fn width(&self, buffer: Buffer) -> usize {
        self.buffers[buffer.0].1
    }

    fn row(&self, buffer: Buffer, index: usize) -> &[f32] {
        &self.buffers[buffer.0].0[index * self.width(buffer)..][..self.width(buffer)]
    }

    fn rows(&self, buffer: Buffer) -> Vec<Vec<f32>> {
        self.buffers[buffer.0].0.chunks(self.width(buffer)).map(<[f32]>::to_vec).collect()
    }

    fn normalise(&self, values: &mut [f32], norm: Norm) {
        normalise(values, &self.vectors[norm.weight.0], norm.epsilon);
    }

    /// `values` added to a buffer's rows.
    fn added_to(&self, buffer: Buffer, values: &[f32]) -> Vec<f32> {
        values.iter().zip(&self.buffers[buffer.0].0).map(|(value, earlier)| value + earlier).collect()
    }

    fn embed(&self, batch: &Batch, table: Weight, width: usize) -> Vec<f32> {
        let rows = batch.rows().iter().flat_map(|row| match row.input {
            Input::Token(token) => &self.weights[table.0][token as usize * width..][..width],
            Input::Embedding(start) => &batch.embeddings[start..][..width],
        });
        rows.copied().collect()
    }

    fn rotate(&self, head: &mut [f32], rope: Rope, position: [u32; 3]) {
        let spec = &self.ropes[rope.0];
        let pairs = spec.frequencies.len();
        for pair in 0..pairs {
            let (sin, cos) = spec.sin_cos(pair, position);
            let (a, b) = match spec.pairing {
                Pairing::Halves => (pair, pair + pairs),
                Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            };
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[b] * cos + head[a] * sin);
        }
    }

    fn extract(&self, input: Buffer, Channels { start, len, stride }: Channels, width: usize) -> Vec<f32> {
        let take = |row: Vec<f32>| (0..width).map(move |at| row[start + at / len * stride + at % len]);
        self.rows(input).into_iter().flat_map(take).collect()
    }
}

impl Device for ReferenceDevice {
    fn describe(&self) -> String {
        "reference".to_owned()
    }

    fn state_layout(&self) -> String {
        self.describe()
    }

    fn load_weight(&mut self, matrix: &Matrix, usage: Usage) -> Result<Weight> {
        self.weights.push(matrix.to_f32());
        Ok(self.ledger.add_weight(matrix, usage))
    }

    fn load_set(&mut self, matrices: &[Matrix]) -> Result<WeightSet> {
        let set = self.ledger.add_set(matrices)?;
        self.sets.push(matrices.iter().map(Matrix::to_f32).collect());
        Ok(set)
    }

    fn load_vector(&mut self, values: &[f32]) -> Result<Vector> {
        self.vectors.push(values.to_vec());
        Ok(self.ledger.add_vector(values.len()))
    }

    fn load_rope(&mut self, spec: &RopeSpec) -> Result<Rope> {
        let rope = self.ledger.add_rope(spec)?;
        self.ropes.push(spec.clone());
        Ok(rope)
    }

    fn alloc_buffer(&mut self, rows: usize, width: usize) -> Result<Buffer> {
        self.buffers.push((Vec::new(), width));
        Ok(self.ledger.add_buffer(rows, width))
    }

    fn alloc_cache(&mut self, shape: CacheShape) -> Result<Cache> {
        let cache = self.ledger.add_cache(shape)?;
        self.caches.push(attention::Tokens::new(shape));
        Ok(cache)
    }

    fn alloc_index(&mut self, shape: IndexShape) -> Result<IndexCache> {
        let cache = self.ledger.add_index(shape)?;
        self.indexes.push(index::Groups::new(shape));
        Ok(cache)
    }

    fn alloc_state(&mut self, shape: StateShape) -> Result<State> {
        self.states.push((shape.len, Slots::new()));
        Ok(self.ledger.add_state(shape))
    }

    fn copy(&mut self, from: Unit, to: Unit) -> Result<()> {
        self.ledger.admit_copy(from, to)?;
        self.fill(to, self.contents(from));
        Ok(())
    }

    fn export(&mut self, unit: Unit, out: &mut Vec<u8>) -> Result<()> {
        self.ledger.admit_unit(unit)?;
        out.extend(self.exported.len().to_le_bytes());
        self.exported.push(self.contents(unit));
        Ok(())
    }

    fn import(&mut self, unit: Unit, bytes: &[u8]) -> Result<()> {
        self.ledger.admit_unit(unit)?;
        let contents = bytes.try_into().ok().and_then(|place| self.exported.get(usize::from_le_bytes(place)));
        let contents =
            contents.ok_or_else(|| DeviceError::Invalid("this device did not export that".to_owned()))?;
        self.fill(unit, contents.clone());
        Ok(())
    }

    fn begin(&mut self, _batch: &Batch) -> Result<()> {
        Ok(())
    }

    fn run(&mut self, batch: &Batch, op: &Op) -> Result<()> {
        self.ledger.admit(batch, op)?;
        let (output, results) = match *op {
            Op::Embed { table, output } => (output, self.embed(batch, table, self.width(output))),
            Op::Project { source, targets } => {
                for target in targets {
                    self.buffers[target.output.0].0 = self.project(source, target);
                }
                return Ok(());
            }
            Op::ProjectHeads { input, weights, output } => (output, self.project_heads(input, weights)),
            Op::Experts(ref experts) => (experts.output, self.experts(experts)),
            Op::Rotate { rows, head_width, norm, rope } => {
                let mut rotated = self.rows(rows);
                for (values, row) in rotated.iter_mut().zip(batch.rows()) {
                    for head in values.chunks_mut(head_width) {
                        norm.into_iter().for_each(|norm| self.normalise(head, norm));
                        self.rotate(head, rope, row.position);
                    }
                }
                (rows, rotated.concat())
            }
            Op::Attend(ref attend) => (attend.output, self.attend(batch, attend)),
            Op::Store(ref attend) => {
                self.store(batch, attend);
                return Ok(());
            }
            Op::Index(ref index) => (index.output, self.index(batch, index)),
            Op::Pool(ref index) => {
                self.pool_groups(batch, index);
                return Ok(());
            }
            Op::Blend(ref blend) => (blend.output, self.blend(batch, blend)),
            Op::Convolve(ref convolve) => (convolve.rows, self.convolve(batch, convolve)),
            Op::Delta(ref delta) => (delta.output, self.delta(batch, delta)),
            Op::Sinkhorn(ref sinkhorn) => (sinkhorn.rows, self.sinkhorn(sinkhorn)),
            Op::ReadStreams { streams, reading, output } => {
                (output, self.read_streams(streams, reading, self.width(output)))
            }
            Op::WriteStreams { input, writing, streams } => {
                (streams, self.write_streams(input, writing, streams))
            }
            Op::Match(ref operands) => (operands.output, self.match_streams(operands)),
            Op::Normalise { input, norm, group_width, output } => {
                let mut values = self.buffers[input.0].0.clone();
                let weights = self.vectors[norm.weight.0].chunks(group_width).cycle();
                for (group, weights) in values.chunks_mut(group_width).zip(weights) {
                    normalise(group, weights, norm.epsilon);
                }
                (output, values)
            }
            Op::Standardise { input, norm, bias, output } => (output, self.standardise(input, norm, bias)),
            Op::Gelu { rows, form } => {
                (rows, self.buffers[rows.0].0.iter().map(|&value| activation::gelu(form, value)).collect())
            }
            Op::Add { input, output } => (output, self.added_to(output, &self.buffers[input.0].0)),
            Op::Extract { input, channels, output } => {
                (output, self.extract(input, channels, self.width(output)))
            }
            Op::Place { input, start, output } => {
                let (rows, width, mut wider) =
                    (self.rows(input), self.width(output), self.buffers[output.0].0.clone());
                wider.resize(rows.len() * width, 0.0);
                for (row, wider) in rows.iter().zip(wider.chunks_mut(width)) {
                    wider[start..][..row.len()].copy_from_slice(row);
                }
                (output, wider)
            }
            Op::Select { input, output } => {
                let rows = self.rows(input);
                (output, batch.wanted().flat_map(|row| rows[row].clone()).collect())
            }
        };
        self.buffers[output.0].0 = results;
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, rows: &[f32]) -> Result<()> {
        self.ledger.admit_write(buffer, rows.len())?;
        self.buffers[buffer.0].0 = rows.to_vec();
        Ok(())
    }

    fn read(&mut self, buffer: Buffer) -> Result<&[f32]> {
        self.ledger.buffer(buffer)?;
        Ok(&self.buffers[buffer.0].0)
    }
}
