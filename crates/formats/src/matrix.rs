//! A weight matrix in any stored format.

use std::sync::Arc;

use crate::grids::MXFP4_DOUBLED;
use crate::{BlockType, Bytes, exl3};

/// A matrix of `rows` outputs by `cols` inputs, still compressed. Clones share the data.
#[derive(Clone, Debug)]
pub enum Matrix {
    /// Rows of ggml blocks or plain floats.
    Blocks(BlockMatrix),
    /// FP8 with a scale for each square block.
    Fp8(Fp8Matrix),
    /// MXFP4 as checkpoints store it, with codes and scales apart.
    Mxfp4(Mxfp4Matrix),
    /// An EXL3 linear layer.
    Exl3(exl3::Linear),
    /// An EXL3 table of token embeddings.
    Exl3Table(exl3::Table),
}

impl Matrix {
    /// The number of outputs.
    pub fn rows(&self) -> usize {
        self.shape().0
    }

    /// The number of inputs.
    pub fn cols(&self) -> usize {
        self.shape().1
    }

    fn shape(&self) -> (usize, usize) {
        match self {
            Self::Blocks(matrix) => (matrix.rows, matrix.cols),
            Self::Fp8(matrix) => (matrix.rows, matrix.cols),
            Self::Mxfp4(matrix) => (matrix.rows, matrix.cols),
            Self::Exl3(matrix) => (matrix.rows, matrix.cols),
            Self::Exl3Table(matrix) => (matrix.rows, matrix.cols),
        }
    }

    /// The bytes that the matrix holds in memory, scales included.
    pub fn stored_bytes(&self) -> usize {
        match self {
            Self::Blocks(matrix) => matrix.data.len(),
            Self::Fp8(matrix) => matrix.data.len() + size_of_val(&*matrix.scales),
            Self::Mxfp4(matrix) => matrix.codes.len() + matrix.scales.len(),
            Self::Exl3(layer) => {
                layer.trellis.len() + size_of_val(&*layer.input_scales) + size_of_val(&*layer.output_scales)
            }
            Self::Exl3Table(table) => table.trellis.len() + size_of_val(&*table.signs),
        }
    }

    /// A short name for the format, such as `Q4_K` or `EXL3 2.5 mul1`.
    pub fn format_name(&self) -> String {
        match self {
            Self::Blocks(matrix) => matrix.block_type.name().to_owned(),
            Self::Fp8(_) => "FP8".to_owned(),
            Self::Mxfp4(_) => "MXFP4".to_owned(),
            Self::Exl3(layer) => format!("EXL3 {} {}", layer.half_bits as f32 / 2.0, layer.codebook.name()),
            Self::Exl3Table(table) => format!("EXL3 {} table", table.bits),
        }
    }

    /// Decodes one row. It does not allocate; for an EXL3 layer it decodes 128 rows' worth of tiles.
    ///
    /// # Panics
    /// If there is no such row, or `out` is not `cols` long.
    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        assert!(row < self.rows(), "row {row} of {}", self.rows());
        assert_eq!(out.len(), self.cols());
        match self {
            Self::Blocks(matrix) => matrix.decode_row(row, out),
            Self::Fp8(matrix) => matrix.decode_row(row, out),
            Self::Mxfp4(matrix) => matrix.decode_row(row, out),
            Self::Exl3(layer) => layer.decode_row(row, out),
            Self::Exl3Table(table) => table.decode_row(row, out),
        }
    }

    /// The whole matrix as `[rows, cols]` floats, for tests.
    pub fn to_f32(&self) -> Vec<f32> {
        if let Self::Exl3(layer) = self {
            return layer.to_f32();
        }
        let (rows, cols) = self.shape();
        let mut values = vec![0.0; rows * cols];
        for row in 0..rows {
            self.decode_row(row, &mut values[row * cols..][..cols]);
        }
        values
    }
}

/// A row-major matrix whose rows are whole blocks.
#[derive(Clone, Debug)]
pub struct BlockMatrix {
    /// The layout of each block.
    pub block_type: BlockType,
    /// Outputs.
    pub rows: usize,
    /// Inputs, a multiple of the block's length.
    pub cols: usize,
    /// The rows, with nothing between them.
    pub data: Bytes,
}

impl BlockMatrix {
    fn decode_row(&self, row: usize, out: &mut [f32]) {
        let row_bytes = self.block_type.bytes_for(self.cols);
        self.block_type.decode(&self.data[row * row_bytes..][..row_bytes], out);
    }
}

/// E4M3 values, each multiplied by the scale of its 128x128 block.
#[derive(Clone, Debug)]
pub struct Fp8Matrix {
    /// Outputs.
    pub rows: usize,
    /// Inputs.
    pub cols: usize,
    /// `[rows, cols]`.
    pub data: Bytes,
    /// `[rows.div_ceil(128), cols.div_ceil(128)]`.
    pub scales: Arc<[f32]>,
}

impl Fp8Matrix {
    /// Rows and columns that share a scale.
    pub const BLOCK: usize = 128;

    fn decode_row(&self, row: usize, out: &mut [f32]) {
        let codes = self.data[row * self.cols..][..self.cols].chunks(Self::BLOCK);
        let scales = &self.scales[row / Self::BLOCK * self.cols.div_ceil(Self::BLOCK)..];
        for ((run, codes), scale) in out.chunks_mut(Self::BLOCK).zip(codes).zip(scales) {
            for (value, &code) in run.iter_mut().zip(codes) {
                *value = e4m3_to_f32(code) * scale;
            }
        }
    }
}

/// E2M1 values, each multiplied by a power of two shared by 32 along the row.
#[derive(Clone, Debug)]
pub struct Mxfp4Matrix {
    /// Outputs.
    pub rows: usize,
    /// Inputs, a multiple of 32.
    pub cols: usize,
    /// `[rows, cols / 2]`, with element `2i` in the low nibble of byte `i`.
    pub codes: Bytes,
    /// `[rows, cols / 32]`, each byte `s` standing for `2^(s - 127)`.
    pub scales: Bytes,
}

impl Mxfp4Matrix {
    /// Weights that share a scale.
    pub const BLOCK: usize = 32;

    fn decode_row(&self, row: usize, out: &mut [f32]) {
        let codes = self.codes[row * self.cols / 2..].chunks(Self::BLOCK / 2);
        let scales = &self.scales[row * self.cols / Self::BLOCK..];
        for ((run, codes), &scale) in out.chunks_mut(Self::BLOCK).zip(codes).zip(scales) {
            let scale = e8m0_halved(scale);
            for (pair, byte) in run.as_chunks_mut().0.iter_mut().zip(codes) {
                *pair =
                    [byte & 15, byte >> 4].map(|code| scale * f32::from(MXFP4_DOUBLED[usize::from(code)]));
            }
        }
    }
}

/// The value of an E4M3 byte, in the variant with no infinities (`float8_e4m3fn`).
#[inline]
pub fn e4m3_to_f32(code: u8) -> f32 {
    let magnitude = match code & 127 {
        subnormal @ 0..8 => f32::from(subnormal) / 512.0,
        127 => f32::NAN,
        normal => f32::from_bits((u32::from(normal) << 20) + ((127 - 7) << 23)),
    };
    if code < 128 { magnitude } else { -magnitude }
}

/// Half the value of an MXFP4 scale byte, `2^(scale - 128)`, to go with [`MXFP4_DOUBLED`].
#[inline]
pub fn e8m0_halved(scale: u8) -> f32 {
    f32::from_bits(if scale < 2 { 1 << (21 + scale) } else { u32::from(scale - 1) << 23 })
}
