//! Random weights in place of a model's files, to measure its speed.

use std::collections::HashMap;

use ettin_formats::{BlockType, Matrix, NgramTable, RandomFormat};
use ettin_ops::Usage;

use crate::{NgramHash, NgramSpec, TensorBytes};

/// Published files keep a matrix as floats if either side is as short as this.
const SMALL_SIDE: usize = 320;
const NGRAM_ROWS: usize = 4099;

/// The formats of a model's random weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RandomWeights {
    /// The routed experts'.
    pub experts: RandomFormat,
    /// That of the other large matrices.
    pub dense: RandomFormat,
}

/// Makes each matrix once, since a device copies it to a place of its own for each use.
pub(crate) struct Generator {
    formats: RandomWeights,
    /// By whether it is an expert's, its shape and its seed.
    made: HashMap<(bool, [usize; 2], usize), Matrix>,
    requests: usize,
    pub parameters: usize,
    pub bytes: TensorBytes,
}

/// Matrices that have been counted, and not yet made.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    format: RandomFormat,
    key: (bool, [usize; 2], usize),
}

impl Generator {
    pub fn new(formats: RandomWeights) -> Self {
        Self { formats, made: HashMap::new(), requests: 0, parameters: 0, bytes: TensorBytes::default() }
    }

    /// Counts `count` matrices of `[outputs, inputs]`.
    pub fn request(&mut self, count: usize, [rows, cols]: [usize; 2], usage: Usage) -> Request {
        let format = match usage {
            Usage::Lookup => RandomFormat::Blocks(BlockType::Q4_0),
            _ if usage == Usage::Precise || rows.min(cols) <= SMALL_SIDE => {
                RandomFormat::Blocks(BlockType::F16)
            }
            _ if count > 1 => self.formats.experts.fitted(cols),
            _ => self.formats.dense.fitted(cols),
        };
        let total = if usage == Usage::Lookup { &mut self.bytes.embedding } else { &mut self.bytes.resident };
        *total += count * format.stored_bytes(rows, cols);
        self.parameters += count * rows * cols;
        // A gate must differ from the matrix beside it, or their product would pull every row the same way, and
        // so to the same experts.
        self.requests += 1;
        let seed = if usage == Usage::Projection { self.requests % 2 } else { 2 };
        Request { format, key: (count > 1, [rows, cols], seed) }
    }

    pub fn matrix(&mut self, Request { format, key }: Request) -> Matrix {
        let (_, [rows, cols], seed) = key;
        self.made.entry(key).or_insert_with(|| format.matrix(rows, cols, seed as u64)).clone()
    }

    /// As a norm's weights, these bring the outputs of the next matrix to a deviation of 1.
    pub fn vector(&mut self, len: usize) -> Vec<f32> {
        self.parameters += len;
        self.bytes.resident += len * size_of::<f32>();
        vec![(len as f32).sqrt().recip(); len]
    }

    /// A small table, which stands for one on disk.
    pub fn ngram_table(spec: &NgramSpec) -> (NgramTable, NgramHash) {
        let multipliers = (1..=spec.len as i64).map(|place| 2_654_435_761 * place + 1).collect();
        let (offsets, sizes) = (vec![0; spec.heads()], vec![NGRAM_ROWS as i64; spec.heads()]);
        (NgramTable::random(NGRAM_ROWS, spec.head_width), NgramHash { multipliers, offsets, sizes })
    }
}
