//! FP8 weights with a scale for each square block.

use std::ops::Range;

use crate::{BlockType, Bytes};

/// E4M3 values, each multiplied by the scale of its 128x128 block.
#[derive(Clone, Debug)]
pub struct Fp8Matrix {
    /// Outputs.
    pub rows: usize,
    /// Inputs.
    pub cols: usize,
    /// `[rows, cols]`.
    pub data: Bytes,
    /// Read through [`Self::scale`].
    pub scales: Fp8Scales,
}

/// The scales of a stored tensor, of which a matrix may be only some rows. The tensor is a stack of
/// shards, each with a grid of `[shard_rows.div_ceil(128), cols.div_ceil(128)]` floats.
#[derive(Clone, Debug)]
pub struct Fp8Scales {
    pub(crate) float_type: BlockType,
    pub(crate) grids: Bytes,
    pub(crate) shard_rows: usize,
    /// The tensor's row that is the matrix's first.
    pub(crate) first_row: usize,
}

/// The grid of a matrix that is one shard.
impl<T: AsRef<[f32]>> From<T> for Fp8Scales {
    fn from(grid: T) -> Self {
        let bytes: Vec<u8> = grid.as_ref().iter().flat_map(|scale| scale.to_le_bytes()).collect();
        Self { float_type: BlockType::F32, grids: bytes.into(), shard_rows: usize::MAX, first_row: 0 }
    }
}

impl Fp8Matrix {
    /// Rows and columns of a block.
    pub const BLOCK: usize = 128;
    /// Each aligned run of this many rows shares its scales, even in a slice or across shards.
    pub const ROW_RUN: usize = 32;

    /// The multiplier of `row`'s inputs from `128 * column_block`.
    pub fn scale(&self, row: usize, column_block: usize) -> f32 {
        let Fp8Scales { float_type, ref grids, shard_rows, first_row } = self.scales;
        let (shard, row) = ((first_row + row) / shard_rows, (first_row + row) % shard_rows);
        let grid_row = shard * shard_rows.div_ceil(Self::BLOCK) + row / Self::BLOCK;
        let (index, bytes) =
            (grid_row * self.cols.div_ceil(Self::BLOCK) + column_block, float_type.block_bytes());
        let mut scale = [0.0];
        float_type.decode(&grids[index * bytes..][..bytes], &mut scale);
        scale[0]
    }

    pub(crate) fn stored_bytes(&self) -> usize {
        let blocks = self.rows.div_ceil(Self::BLOCK) * self.cols.div_ceil(Self::BLOCK);
        self.data.len() + self.scales.float_type.bytes_for(blocks)
    }

    pub(crate) fn slice_rows(&self, rows: Range<usize>) -> Self {
        Self {
            rows: rows.len(),
            cols: self.cols,
            data: self.data.slice(rows.start * self.cols..rows.end * self.cols),
            scales: Fp8Scales { first_row: self.scales.first_row + rows.start, ..self.scales.clone() },
        }
    }

    pub(crate) fn decode_row(&self, row: usize, out: &mut [f32]) {
        let codes = self.data[row * self.cols..][..self.cols].chunks(Self::BLOCK);
        for (block, (run, codes)) in out.chunks_mut(Self::BLOCK).zip(codes).enumerate() {
            let scale = self.scale(row, block);
            for (value, &code) in run.iter_mut().zip(codes) {
                *value = e4m3_to_f32(code) * scale;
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
