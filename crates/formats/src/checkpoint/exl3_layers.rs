//! Gathers and checks the tensors of an EXL3 layer.

use std::sync::Arc;

use super::Checkpoint;
use super::matrices::{expect_shape, finite_scales};
use crate::exl3::{Codebook, Linear, Table, ring_bytes};
use crate::{Dtype, Matrix, Result, Tensor};

impl Checkpoint {
    pub(super) fn exl3_matrix(
        &self,
        prefix: &str,
        trellis: &Tensor,
        rows: usize,
        cols: usize,
    ) -> Result<Matrix> {
        expect_words(trellis)?;
        match trellis.shape[..] {
            [_, _, tile_words] => self.exl3_linear(prefix, trellis, tile_words, rows, cols).map(Matrix::Exl3),
            [_, row_words] => self.exl3_table(prefix, trellis, row_words, rows, cols).map(Matrix::Exl3Table),
            _ => {
                Err(trellis.error(format_args!("has shape {:?}, expected 2 or 3 dimensions", trellis.shape)))
            }
        }
    }

    fn exl3_linear(
        &self,
        prefix: &str,
        trellis: &Tensor,
        tile_words: usize,
        rows: usize,
        cols: usize,
    ) -> Result<Linear> {
        let (codebook, half_bits) = (self.codebook(prefix)?, tile_words / 8);
        if !tile_words.is_multiple_of(8) || !codebook.allows(half_bits) {
            let (bits, name) = (tile_words as f64 / 16.0, codebook.name());
            return Err(trellis.error(format_args!(
                "has {bits} bits a weight with the {name} codebook; EXL3 has 1 to 8, and 1.5, 2.5 or 3.5 with mul1"
            )));
        }
        let tiles = |channels: usize| channels.div_ceil(Linear::TRANSFORM_LEN) * (Linear::TRANSFORM_LEN / 16);
        expect_shape(trellis, &[tiles(cols), tiles(rows), tile_words])?;
        let (padded_rows, padded_cols) = (tiles(rows).saturating_mul(16), tiles(cols).saturating_mul(16));
        Ok(Linear {
            rows,
            cols,
            padded_rows,
            padded_cols,
            half_bits,
            codebook,
            trellis: trellis.data.clone(),
            input_scales: self.channel_scales(&format!("{prefix}.su"), padded_cols)?,
            output_scales: self.channel_scales(&format!("{prefix}.sv"), padded_rows)?,
        })
    }

    fn codebook(&self, prefix: &str) -> Result<Codebook> {
        let (codebook, marker) = match (self.part(prefix, "mcg"), self.part(prefix, "mul1")) {
            (None, None) => return Ok(Codebook::ThreeInst),
            (Some(marker), None) => (Codebook::Mcg, marker),
            (None, Some(marker)) => (Codebook::Mul1, marker),
            (Some(_), Some(marker)) => {
                return Err(marker.error("has an mcg marker beside it; remove the files of the other pack"));
            }
        };
        let (name, multiplier) = (codebook.name(), codebook.multiplier());
        if *marker.data != multiplier.to_le_bytes() {
            let cause =
                format_args!("does not hold {multiplier:#X}, the only multiplier of the {name} codebook");
            return Err(marker.error(cause));
        }
        marker.data.release(0..marker.data.len());
        Ok(codebook)
    }

    /// The scales in `{name}h`, or else the packed signs that older packs keep in `name`.
    fn channel_scales(&self, name: &str, len: usize) -> Result<Arc<[f32]>> {
        let scales_name = format!("{name}h");
        if let Some(scales) = self.tensor(&scales_name) {
            expect_shape(scales, &[len])?;
            return finite_scales(scales);
        }
        let signs = self.tensor(name).ok_or_else(|| self.missing(&scales_name))?;
        expect_words(signs)?;
        expect_shape(signs, &[len / 16])?;
        let sign = |byte: u8, bit: u8| if (byte >> bit) & 1 == 1 { -1.0 } else { 1.0 };
        Ok(signs.data.iter().flat_map(|&byte| (0..8).map(move |bit| sign(byte, bit))).collect())
    }

    fn exl3_table(
        &self,
        prefix: &str,
        trellis: &Tensor,
        row_words: usize,
        rows: usize,
        cols: usize,
    ) -> Result<Table> {
        let signs = self.part(prefix, "signs").ok_or_else(|| self.missing(&format!("{prefix}.signs")))?;
        let rings = cols.div_ceil(Table::RING_LEN);
        expect_shape(signs, &[rings, Table::RING_LEN])?;
        let Some(bits) = (1..=8).find(|&bits| rings * ring_bytes(Table::RING_LEN, bits) / 2 == row_words)
        else {
            return Err(trellis
                .error(format_args!("has rows of {row_words} words, not {cols} values of 1 to 8 bits")));
        };
        expect_shape(trellis, &[rows, row_words])?;
        Ok(Table { rows, cols, bits, trellis: trellis.data.clone(), signs: finite_scales(signs)? })
    }
}

fn expect_words(tensor: &Tensor) -> Result<()> {
    if tensor.dtype == Dtype::I16 {
        return Ok(());
    }
    Err(tensor.error(format_args!("has type {}, expected I16", tensor.dtype)))
}
