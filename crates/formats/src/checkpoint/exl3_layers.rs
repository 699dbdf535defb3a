//! Gathers and checks the tensors of an EXL3 layer.

use super::Checkpoint;
use super::matrices::expect_shape;
use super::verify::finite_values;
use crate::exl3::{Codebook, Linear, Scales, Table, ring_bytes};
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
            line_tiles: tiles(rows),
            input_scales: self.channel_scales(&format!("{prefix}.su"), padded_cols)?,
            output_scales: self.channel_scales(&format!("{prefix}.sv"), padded_rows)?,
        })
    }

    fn codebook(&self, prefix: &str) -> Result<Codebook> {
        match (self.part(prefix, "mcg"), self.part(prefix, "mul1")) {
            (None, None) => Ok(Codebook::ThreeInst),
            (Some(_), None) => Ok(Codebook::Mcg),
            (None, Some(_)) => Ok(Codebook::Mul1),
            (Some(_), Some(marker)) => {
                Err(marker.error("has an mcg marker beside it; remove the files of the other pack"))
            }
        }
    }

    /// The scales in `{name}h`, or else the packed signs that older packs keep in `name`.
    fn channel_scales(&self, name: &str, len: usize) -> Result<Scales> {
        let scales_name = format!("{name}h");
        if let Some(scales) = self.tensor(&scales_name) {
            expect_shape(scales, &[len])?;
            return halves(scales);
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
        let signs = self.required(&format!("{prefix}.signs"))?;
        let rings = cols.div_ceil(Table::RING_LEN);
        expect_shape(signs, &[rings, Table::RING_LEN])?;
        let Some(bits) = (1..=8).find(|&bits| rings * ring_bytes(Table::RING_LEN, bits) / 2 == row_words)
        else {
            return Err(trellis
                .error(format_args!("has rows of {row_words} words, not {cols} values of 1 to 8 bits")));
        };
        expect_shape(trellis, &[rows, row_words])?;
        Ok(Table { rows, cols, bits, trellis: trellis.data.clone(), signs: halves(signs)? })
    }
}

/// The format's own F16 stays mapped. Other floats are rounded to it, as ExLlamaV3 does.
fn halves(tensor: &Tensor) -> Result<Scales> {
    if tensor.dtype == Dtype::F16 {
        return Ok(Scales(tensor.data.clone()));
    }
    let scales: Scales = finite_values(tensor)?.into_iter().collect();
    if scales.iter().any(f32::is_infinite) {
        return Err(tensor.error("holds a scale too large for F16; quantize the layer again"));
    }
    Ok(scales)
}

fn expect_words(tensor: &Tensor) -> Result<()> {
    if tensor.dtype == Dtype::I16 {
        return Ok(());
    }
    Err(tensor.error(format_args!("has type {}, expected I16", tensor.dtype)))
}
