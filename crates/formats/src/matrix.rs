//! A weight matrix in any stored format.

use std::ops::Range;

use crate::grids::MXFP4_DOUBLED;
use crate::{BlockType, Bytes, Fp8Matrix, exl3};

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
            Self::Fp8(matrix) => matrix.stored_bytes(),
            Self::Mxfp4(matrix) => matrix.codes.len() + matrix.scales.len(),
            Self::Exl3(layer) => layer.stored_bytes(),
            Self::Exl3Table(table) => table.trellis.len() + table.signs.bytes().len(),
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

    /// Some of the outputs, sharing this matrix's data. `None` if they are not all there, or the format
    /// cannot start at that row: an EXL3 layer needs a multiple of 128, and FP8 one of 32.
    pub fn slice_rows(&self, range: Range<usize>) -> Option<Self> {
        let step = match self {
            Self::Exl3(_) => exl3::Linear::TRANSFORM_LEN,
            Self::Fp8(_) => Fp8Matrix::ROW_RUN,
            _ => 1,
        };
        let allowed = !range.is_empty() && range.end <= self.rows() && range.start.is_multiple_of(step);
        allowed.then(|| self.rows_at(range))
    }

    /// [`Self::slice_rows`], for a caller that knows `range` to start where the scales do.
    pub(crate) fn rows_at(&self, range: Range<usize>) -> Self {
        let (rows, cols) = (range.len(), self.cols());
        let part = |bytes: &Bytes| {
            let row_bytes = bytes.len() / self.rows();
            bytes.slice(range.start * row_bytes..range.end * row_bytes)
        };
        match self {
            Self::Blocks(matrix) => Self::Blocks(BlockMatrix { rows, data: part(&matrix.data), ..*matrix }),
            Self::Fp8(matrix) => Self::Fp8(matrix.slice_rows(range)),
            Self::Mxfp4(matrix) => Self::Mxfp4(Mxfp4Matrix {
                rows,
                cols,
                codes: part(&matrix.codes),
                scales: part(&matrix.scales),
            }),
            Self::Exl3(layer) => Self::Exl3(layer.slice_rows(range)),
            Self::Exl3Table(table) => {
                Self::Exl3Table(exl3::Table { rows, trellis: part(&table.trellis), ..table.clone() })
            }
        }
    }

    /// The type of [`Self::transposed`], which loses nothing: the same plain floats, or else F32.
    pub fn transposed_type(&self) -> BlockType {
        match self {
            Self::Blocks(matrix) if matrix.block_type.block_len() == 1 => matrix.block_type,
            _ => BlockType::F32,
        }
    }

    /// A copy with inputs and outputs exchanged. The pages that it read are released.
    pub fn transposed(&self) -> Self {
        fn transpose<const N: usize>(values: &[[u8; N]], cols: usize) -> Vec<u8> {
            let mut out = Vec::with_capacity(values.len());
            (0..cols).for_each(|col| out.extend(values[col..].iter().step_by(cols)));
            out.into_flattened()
        }
        let (block_type, (rows, cols)) = (self.transposed_type(), self.shape());
        let data = match self {
            Self::Blocks(matrix) if block_type.block_bytes() == 2 => {
                transpose::<2>(matrix.data.as_chunks().0, cols)
            }
            _ => transpose(&self.to_f32().into_iter().map(f32::to_le_bytes).collect::<Vec<_>>(), cols),
        };
        self.release();
        Self::Blocks(BlockMatrix { block_type, rows: cols, cols: rows, data: data.into() })
    }

    /// Drops the matrix's mapped pages, scales included, from the resident set. It stays readable.
    pub fn release(&self) {
        self.each_part(|bytes| bytes.release(0..bytes.len()));
    }

    /// Drops them from the page cache too, once a device that shares the machine's memory has its copy.
    pub fn evict(&self) {
        self.each_part(Bytes::evict);
    }

    /// Starts to read it from its file, without waiting.
    pub fn prefetch(&self) {
        self.each_part(|bytes| bytes.prefetch(0..bytes.len()));
    }

    fn each_part(&self, action: impl Fn(&Bytes)) {
        let parts: &[&Bytes] = match self {
            Self::Blocks(matrix) => &[&matrix.data],
            Self::Fp8(matrix) => &[&matrix.data, &matrix.scales.grids],
            Self::Mxfp4(matrix) => &[&matrix.codes, &matrix.scales],
            Self::Exl3(layer) => &[&layer.trellis, layer.input_scales.bytes(), layer.output_scales.bytes()],
            Self::Exl3Table(table) => &[&table.trellis, table.signs.bytes()],
        };
        parts.iter().copied().for_each(action);
    }

    /// The whole matrix as `[rows, cols]` floats, for small matrices and tests.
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

/// Half the value of an MXFP4 scale byte, `2^(scale - 128)`, to go with [`MXFP4_DOUBLED`].
#[inline]
pub fn e8m0_halved(scale: u8) -> f32 {
    f32::from_bits(if scale < 2 { 1 << (21 + scale) } else { u32::from(scale - 1) << 23 })
}
