//! Weights, from the files to the device.

use std::ops::Range;

use ettin_formats::{Matrix, NgramTable};
use ettin_ops::{Buffer, Convolve, Norm, Rope, RopeSpec, Source, Target, Usage, Vector, Weight, WeightSet};

use super::{Generator, Loader, UNLOADED};
use crate::names::{self, Name};
use crate::{NgramHash, NgramSpec, Result, tensors};

impl Loader<'_> {
    /// Whether the files hold the matrix `name`.
    pub fn has_matrix(&self, name: Name) -> bool {
        self.tensors
            .as_ref()
            .is_some_and(|from| tensors::has_matrix(from.checkpoint, name.scoped(from.scope)))
    }

    /// The matrix `name` of `[outputs, inputs]`, whose rows are stored in `shards` runs.
    pub fn matrix(&mut self, name: Name, shards: usize, shape: [usize; 2], usage: Usage) -> Result<Weight> {
        let key = name.scoped(self.scope());
        if let Some(&weight) = self.matrices.get(&key).filter(|_| self.ends.is_some()) {
            return Ok(weight);
        }
        let weight = self.new_matrix(name, shards, shape, usage)?;
        self.matrices.extend(self.ends.map(|_| (key, weight)));
        Ok(weight)
    }

    fn new_matrix(&mut self, name: Name, shards: usize, shape: [usize; 2], usage: Usage) -> Result<Weight> {
        self.note(name, 1, shape, Some(usage));
        if let Some(random) = &mut self.random {
            let request = random.request(1, shape, usage);
            let Some(to) = self.destination.as_mut().filter(|to| to.share.holds(self.layer)) else {
                return Ok(Weight(UNLOADED));
            };
            return Ok(to.device.load_weight(&random.matrix(request), usage)?);
        }
        let Some(from) = &mut self.tensors else { return Ok(Weight(UNLOADED)) };
        let matrix = from.matrix(name, shards, shape[0], shape[1])?;
        self.hand_over(&matrix, usage)
    }

    /// Counts a matrix from the files, and gives it to the device.
    pub(super) fn hand_over(&mut self, matrix: &Matrix, usage: Usage) -> Result<Weight> {
        let Some(from) = &mut self.tensors else { return Ok(Weight(UNLOADED)) };
        from.parameters += matrix.rows() * matrix.cols();
        let total = if usage == Usage::Lookup { &mut from.bytes.embedding } else { &mut from.bytes.resident };
        *total += matrix.stored_bytes();
        let Some(to) = self.taker() else { return Ok(Weight(UNLOADED)) };
        (to.on_weight)(matrix.stored_bytes());
        Ok(to.device.load_weight(matrix, usage)?)
    }

    /// A linear layer of `[outputs, inputs]` that replaces `output`.
    pub fn linear(&mut self, name: Name, shape: [usize; 2], bias: bool, output: Buffer) -> Result<Target> {
        Ok(Target {
            weight: self.matrix(name, 1, shape, Usage::Projection)?,
            bias: bias.then(|| self.vector(name, ".bias", [shape[0], 1], |values| values)).transpose()?,
            output,
            accumulate: false,
        })
    }

    /// A matrix of `[outputs, inputs]` for each of `count` experts or heads.
    pub fn stack(&mut self, name: Name, count: usize, shape: [usize; 2]) -> Result<WeightSet> {
        self.note(name, count, shape, Some(Usage::Projection));
        let Some(from) = &mut self.tensors else { return self.random_set(count, shape) };
        let matrices = from.stack(name, count, shape[0], shape[1])?;
        self.set(matrices, false)
    }

    /// The rows `part` of each head of a matrix of `[heads, a head's rows, inputs]`, or their transposes.
    pub fn head_parts(
        &mut self,
        name: Name,
        shape: [usize; 3],
        part: Range<usize>,
        transpose: bool,
    ) -> Result<WeightSet> {
        let [heads, _, cols] = shape;
        self.note(name, heads, [part.len(), cols], Some(Usage::Precise));
        let Some(from) = &mut self.tensors else {
            return self.random_set(heads, if transpose { [cols, part.len()] } else { [part.len(), cols] });
        };
        let matrices = from.head_parts(name, shape, part)?;
        self.set(matrices, transpose)
    }

    fn random_set(&mut self, count: usize, shape: [usize; 2]) -> Result<WeightSet> {
        let Some(random) = &mut self.random else { return Ok(WeightSet(UNLOADED)) };
        let request = random.request(count, shape, Usage::Projection);
        let Some(to) = self.destination.as_mut().filter(|to| to.share.holds(self.layer)) else {
            return Ok(WeightSet(UNLOADED));
        };
        Ok(to.device.load_set(&vec![random.matrix(request); count])?)
    }

    fn set(&mut self, mut matrices: Vec<Matrix>, transpose: bool) -> Result<WeightSet> {
        if let Some(from) = &mut self.tensors {
            for matrix in &matrices {
                let len = matrix.rows() * matrix.cols();
                from.parameters += len;
                from.bytes.resident +=
                    if transpose { matrix.transposed_type().bytes_for(len) } else { matrix.stored_bytes() };
            }
        }
        let Some(to) = self.taker() else { return Ok(WeightSet(UNLOADED)) };
        if transpose {
            matrices = matrices.iter().map(Matrix::transposed).collect();
        }
        (to.on_weight)(matrices.iter().map(Matrix::stored_bytes).sum());
        Ok(to.device.load_set(&matrices)?)
    }

    /// The n-gram table and its hash, or `None` without weights.
    pub fn ngram_table(&mut self, spec: &NgramSpec) -> Result<Option<(NgramTable, NgramHash)>> {
        if self.random.is_some() {
            return Ok(Some(Generator::ngram_table(spec)));
        }
        self.tensors.as_mut().map(|from| from.ngram_table(spec)).transpose()
    }

    pub(super) fn vector(
        &mut self,
        name: Name,
        suffix: &str,
        shape: [usize; 2],
        convert: impl FnOnce(Vec<f32>) -> Vec<f32>,
    ) -> Result<Vector> {
        self.note(name, 1, shape, None);
        if let Some(random) = &mut self.random {
            let values = random.vector(shape[0] * shape[1]);
            let Some(to) = self.taker() else { return Ok(Vector(UNLOADED)) };
            return Ok(to.device.load_vector(&values)?);
        }
        let Some(from) = &mut self.tensors else { return Ok(Vector(UNLOADED)) };
        let floats = from.floats(name, suffix, shape)?;
        let Some(to) = self.taker() else { return Ok(Vector(UNLOADED)) };
        Ok(to.device.load_vector(&convert(floats.read()?))?)
    }

    /// The values of the tensor `name`, as they are.
    pub fn constants(&mut self, name: Name, shape: [usize; 2]) -> Result<Vector> {
        self.vector(name, "", shape, |values| values)
    }

    /// A norm whose weights are stored less `offset`.
    pub fn offset_norm(&mut self, name: Name, width: usize, offset: f32) -> Result<Norm> {
        let add = |values: Vec<f32>| values.iter().map(|value| value + offset).collect();
        Ok(Norm { weight: self.vector(name, ".weight", [width, 1], add)?, epsilon: self.spec.norm_epsilon })
    }

    pub fn norm(&mut self, name: Name, width: usize) -> Result<Norm> {
        self.offset_norm(name, width, self.spec.norm_offset)
    }

    pub fn rope(&mut self, spec: &RopeSpec) -> Result<Rope> {
        Ok(self.destination.as_mut().map_or(Ok(Rope(UNLOADED)), |to| to.device.load_rope(spec))?)
    }

    /// A norm without weights, which every share has.
    pub fn unit_norm(&mut self, width: usize) -> Result<Norm> {
        let weight = match &mut self.destination {
            Some(to) => to.device.load_vector(&vec![1.0; width])?,
            None => Vector(UNLOADED),
        };
        Ok(Norm { weight, epsilon: self.spec.norm_epsilon })
    }

    /// The name of the network's last norm. A head keeps its own in its layer, except in Qwen's folders.
    pub fn final_norm_name(&self) -> Name {
        let [usual, other] = names::heads::FINAL_NORMS;
        if self.is_head_in_layer() {
            usual.of(0).or_part_of(other, 0, self.spec.hidden_size)
        } else {
            names::FINAL_NORM
        }
    }

    /// Whether the network is a prediction head that has all its weights under its layer's name.
    pub fn is_head_in_layer(&self) -> bool {
        self.ends.is_some() && self.has_matrix(names::heads::IN_LAYER[2].of(0))
    }

    /// Hidden states under the norm `name`, as the input of a projection.
    pub fn normed(&mut self, name: Name, rows: Buffer) -> Result<Source> {
        Ok(Source::Normed(rows, self.norm(name, self.spec.hidden_size)?))
    }

    /// The delta rule's rates. A checkpoint stores their logarithms, and a GGUF their negatives.
    pub fn decay_rates(&mut self, name: Name, heads: usize) -> Result<Vector> {
        let is_gguf = self.tensors.as_ref().is_some_and(|from| from.checkpoint.gguf().is_some());
        let rate = |stored: &f32| if is_gguf { -stored } else { stored.exp() };
        self.vector(name, "", [heads, 1], |values| values.iter().map(rate).collect())
    }

    /// A convolution of `rows` that is stored as `[channels, taps]`, with its history.
    pub fn convolution(
        &mut self,
        name: Name,
        [channels, taps]: [usize; 2],
        dilation: usize,
        rows: Buffer,
    ) -> Result<Convolve> {
        let by_tap = |values: Vec<f32>| {
            (0..taps).flat_map(|tap| values[tap..].iter().step_by(taps)).copied().collect()
        };
        let weights = self.vector(name, "", [channels, taps], by_tap)?;
        Ok(Convolve {
            rows,
            weights,
            dilation,
            history: self.recurrent_state((taps - 1) * dilation * channels, channels),
        })
    }
}
