//! Sixteen rows' blocks, interleaved field by field so that a row is a lane.
//!
//! The field at offset `n` of a file's block starts at `16 * n` of the panel. A decoder therefore
//! reads like scalar code for one block, with the file's own offsets.

use std::marker::PhantomData;
use std::ops::Range;

use super::tile::BAND;
use crate::simd::{Floats, Ints, LANES, Simd, array};

/// Runs of fields in a block, as a count and a width of 1, 2 or 4 bytes.
pub type Fields = &'static [(usize, usize)];

/// The size of one row's block.
pub const fn block_bytes(fields: Fields) -> usize {
    let (mut bytes, mut run) = (0, 0);
    while run < fields.len() {
        bytes += fields[run].0 * fields[run].1;
        run += 1;
    }
    bytes
}

/// One block of each of sixteen rows.
#[derive(Clone, Copy)]
pub struct Panel<'a, S>(&'a [u8], PhantomData<S>);

impl<'a, S: Simd> Panel<'a, S> {
    /// Panel 0 or 1 of a band's block, which starts with two panels of `bytes`.
    #[inline(always)]
    pub fn of(block: &'a [u8], index: usize, bytes: usize) -> Self {
        Self(&block[index % 2 * bytes..][..bytes], PhantomData)
    }

    #[inline(always)]
    pub fn word(self, offset: usize) -> S::I {
        S::I::load(array(self.0, offset * LANES))
    }

    #[inline(always)]
    pub fn half(self, offset: usize) -> S::I {
        S::I::load_halves(array(self.0, offset * LANES))
    }

    #[inline(always)]
    pub fn byte(self, offset: usize) -> S::I {
        S::I::load_bytes(array(self.0, offset * LANES))
    }

    #[inline(always)]
    pub fn f16(self, offset: usize) -> S::F {
        S::F::load_f16(array(self.0, offset * LANES))
    }

    #[inline(always)]
    pub fn e4m3(self, offset: usize) -> S::F {
        S::F::load_e4m3(array(self.0, offset * LANES))
    }
}

/// Fills `blocks` of a band, each `stride` bytes of `out`, for those of its rows that are below
/// `rows`. `read(row, block, bytes)` supplies one row's block, over zeros.
#[inline(always)]
pub fn interleave(
    fields: Fields,
    (band, rows): (usize, usize),
    blocks: Range<usize>,
    (out, stride): (&mut [u8], usize),
    read: impl Fn(usize, usize, &mut [u8]),
) {
    let bytes = block_bytes(fields);
    for (block, out) in blocks.zip(out.chunks_exact_mut(stride)) {
        for row in band * BAND..rows.min((band + 1) * BAND) {
            let mut source = [0; 256];
            read(row, block, &mut source[..bytes]);
            let (panel, lane) =
                (&mut out[row % BAND / LANES * LANES * bytes..][..LANES * bytes], row % LANES);
            let mut offset = 0;
            for &(count, width) in fields {
                let (source, panel) = (&source[offset..][..count * width], &mut panel[offset * LANES..]);
                match width {
                    1 => scatter::<1>(source, panel, lane),
                    2 => scatter::<2>(source, panel, lane),
                    _ => scatter::<4>(source, panel, lane),
                }
                offset += count * width;
            }
        }
    }
}

#[inline(always)]
fn scatter<const WIDTH: usize>(fields: &[u8], panel: &mut [u8], lane: usize) {
    let vectors = panel.as_chunks_mut::<WIDTH>().0.as_chunks_mut::<LANES>().0;
    for (field, vector) in fields.as_chunks().0.iter().zip(vectors) {
        vector[lane] = *field;
    }
}
