//! Copies a matrix's bands into the layout of `band.glsl`, at the size that they have in the file.

use ettin_formats::{Matrix, Mxfp4Matrix};

use super::format::{BAND, Format};

const QUAD: usize = 16;
/// The largest tile.
const TILE_BYTES: usize = BAND * 210;

/// Writes one band, in order, since `out` may be write-combined memory.
pub fn band(matrix: &Matrix, format: Format, band: usize, out: &mut [u8]) {
    if let Matrix::Exl3(layer) = matrix {
        for (inputs, out) in out.chunks_exact_mut(format.tile_bytes() / 2).enumerate() {
            out.copy_from_slice(layer.tiles(inputs, 2 * band..2 * band + 2));
        }
        return;
    }
    let (bytes, head) = (format.constants()[1], format.head_bytes());
    let rows = band * BAND..matrix.rows().min((band + 1) * BAND);
    let (data, row_bytes) = match matrix {
        Matrix::Blocks(matrix) => (&*matrix.data, matrix.block_type.bytes_for(matrix.cols)),
        Matrix::Fp8(matrix) => (&*matrix.data, matrix.cols),
        _ => (&[][..], 0),
    };
    let (mut tile, mut block) = ([0; TILE_BYTES], [0; 256]);
    for (index, out) in out.chunks_exact_mut(format.tile_bytes()).enumerate() {
        let (body, tails) = tile.split_at_mut(bytes / QUAD * QUAD * BAND);
        for (lane, row) in rows.clone().enumerate() {
            if let Matrix::Mxfp4(matrix) = matrix {
                join_mxfp4(matrix, row * (matrix.cols / BAND) + index, &mut block);
            } else {
                let rest = &data[row * row_bytes..][index * bytes..row_bytes];
                let len = rest.len().min(bytes);
                block[..len - head].copy_from_slice(&rest[head..len]);
                block[len - head..len].copy_from_slice(&rest[..head]);
                block[len..bytes].fill(0);
            }
            let (quads, tail) = block[..bytes].as_chunks::<QUAD>();
            for (quad, lanes) in quads.iter().zip(body.as_chunks_mut().0.chunks_exact_mut(BAND)) {
                lanes[lane] = *quad;
            }
            tails[lane * tail.len()..][..tail.len()].copy_from_slice(tail);
        }
        if let Matrix::Fp8(matrix) = matrix {
            tails[..4].copy_from_slice(&matrix.scale(rows.start, index).to_le_bytes());
        }
        out.copy_from_slice(&tile[..out.len()]);
    }
}

/// A checkpoint's codes in GGUF's order, and then their scale.
fn join_mxfp4(matrix: &Mxfp4Matrix, block: usize, out: &mut [u8]) {
    let (first, second) = matrix.codes[block * QUAD..][..QUAD].split_at(QUAD / 2);
    for ((low, high), out) in first.iter().zip(second).zip(out.as_chunks_mut().0) {
        *out = [low & 15 | high << 4, low >> 4 | high & 0xF0];
    }
    out[QUAD] = matrix.scales[block];
}
