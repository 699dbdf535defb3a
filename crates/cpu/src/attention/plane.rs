//! An array of keys or of values, and the tiles in which products read it.
//!
//! Entries are numbered by place. They lie one after another, or else each page of them is transposed, so
//! that a vector holds one channel of sixteen tokens and scores need no sums across lanes.

use std::ops::Range;

use bytemuck::cast_slice;
use ettin_ops::{CacheType, Entry, PAGE_TOKENS, Result};

use super::codec::{self, BLOCK, SCALE_BYTES, for_each_type};
use super::product::Lines;
use crate::memory::Memory;
use crate::simd::{Floats, Ints, LANES, Simd, VECTOR_BYTES, array, array_mut, unroll, vectorised};

/// A tile is this many entries by this many channels, which leaves room in the first-level cache.
pub const SIDE: usize = PAGE_TOKENS;
/// Working memory for a tile, and for the lines that wait to be transposed into it.
pub const TILE_LEN: usize = (SIDE + LANES) * SIDE;
/// With no more rows than this, a product converts f16 faster than it can be widened beforehand.
const UNWIDENED_ROWS: usize = 12;

/// Up to [`SIDE`] entries, in pieces of consecutive places.
pub struct Block {
    firsts: [usize; SIDE],
    pieces: usize,
    /// A power of two.
    piece_len: usize,
}

impl Block {
    pub fn new(piece_len: usize) -> Self {
        Self { firsts: [0; SIDE], pieces: 0, piece_len }
    }

    /// Takes as many pieces as fit, by their first places.
    pub fn fill(&mut self, firsts: impl Iterator<Item = usize>) {
        let room = &mut self.firsts[..SIDE / self.piece_len];
        self.pieces = room.iter_mut().zip(firsts).map(|(piece, first)| *piece = first).count();
    }

    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        self.firsts[..self.pieces].iter().map(|&first| first..first + self.piece_len)
    }

    #[inline(always)]
    fn place(&self, index: usize) -> usize {
        self.firsts[(index >> self.piece_len.trailing_zeros()) % SIDE] + (index & (self.piece_len - 1))
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub entry: Entry,
    pub entry_bytes: usize,
    transposed: bool,
}

impl Layout {
    pub fn bytes(&self, places: Range<usize>) -> Range<usize> {
        places.start * self.entry_bytes..places.end * self.entry_bytes
    }

    /// Writes the entry at `place` of `entries`, which start at a page if they are transposed.
    #[inline(always)]
    pub fn store<S: Simd>(&self, entries: &mut [u8], place: usize, values: &[f32]) {
        let element = self.entry.element;
        for_each_type!(element => {
            let (block_bytes, unit) = (codec::block_bytes(element), codec::unit_bytes(element));
            for (index, values) in values.chunks(BLOCK).enumerate() {
                let mut padded = [0.0; BLOCK];
                let values = values.first_chunk().unwrap_or_else(|| {
                    padded[..values.len()].copy_from_slice(values);
                    &padded
                });
                if !self.transposed {
                    let block = &mut entries[place * self.entry_bytes + index * block_bytes..];
                    codec::encode::<S>(element, values, block);
                    continue;
                }
                let mut block = [0; 2 * VECTOR_BYTES];
                codec::encode::<S>(element, values, &mut block);
                let (codes, scale) = block[..block_bytes].split_at(codec::code_bytes(element));
                let (lines, scales) = entries[index * SIDE * block_bytes..].split_at_mut(SIDE * codes.len());
                for (line, code) in lines.chunks_exact_mut(SIDE * unit).zip(codes.chunks_exact(unit)) {
                    line[place * unit..][..unit].copy_from_slice(code);
                }
                scales[place * scale.len()..][..scale.len()].copy_from_slice(scale);
            }
        })
    }
}

/// Its memory is committed as entries are first written.
pub struct Plane {
    pub layout: Layout,
    pub memory: Memory,
}

/// Some entries of a block, which a product with `rows` rows reads [`SIDE`] channels at a time.
pub struct Tile<'a> {
    pub block: &'a Block,
    pub entries: Range<usize>,
    pub rows: usize,
}

impl Plane {
    pub fn new(entry: Entry, places: usize, transposed: bool) -> Result<Self> {
        let layout = Layout { entry, entry_bytes: entry.bytes(), transposed };
        Ok(Self { layout, memory: Memory::new(places.saturating_mul(entry.bytes()), "keys and values")? })
    }

    /// A line for each channel. Columns outside the tile's entries hold anything.
    pub fn by_channel<'a, S: Simd>(
        &'a self,
        tile: &Tile,
        first_channel: usize,
        scratch: &'a mut [f32],
    ) -> Lines<'a> {
        let (widened, waiting) = scratch.split_at_mut(SIDE * SIDE);
        if !self.layout.transposed {
            for first in (tile.entries.start / LANES * LANES..tile.entries.end).step_by(LANES) {
                self.widen_entries::<S>(
                    tile.block,
                    first_channel,
                    first..tile.entries.end.min(first + LANES),
                    waiting,
                );
                transpose::<S>(waiting, self.blocks(first_channel) * BLOCK, &mut widened[first..]);
            }
        } else if self.is_read_in_place(tile) {
            let start =
                tile.block.firsts[0] * self.layout.entry_bytes + SIDE * self.channel_offset(first_channel);
            return Lines::halves(&self.memory[start..], SIDE);
        } else {
            self.widen_channels::<S>(tile.block, first_channel, widened);
        }
        Lines::floats(cast_slice(widened), SIDE)
    }

    /// A line for each entry of the block. Those outside the tile hold anything.
    pub fn by_entry<'a, S: Simd>(
        &'a self,
        tile: &Tile,
        first_channel: usize,
        scratch: &'a mut [f32],
    ) -> Lines<'a> {
        if self.is_read_in_place(tile) {
            let start = tile.block.firsts[0] * self.layout.entry_bytes + self.channel_offset(first_channel);
            return Lines::halves(&self.memory[start..], self.layout.entry.width.next_multiple_of(BLOCK));
        }
        self.widen_entries::<S>(
            tile.block,
            first_channel,
            tile.entries.clone(),
            &mut scratch[tile.entries.start * SIDE..],
        );
        Lines::floats(cast_slice(scratch), SIDE)
    }

    fn is_read_in_place(&self, tile: &Tile) -> bool {
        self.layout.entry.element == CacheType::F16
            && tile.block.piece_len == SIDE
            && tile.rows <= UNWIDENED_ROWS
    }

    /// The bytes of an entry that precede a channel.
    fn channel_offset(&self, first_channel: usize) -> usize {
        first_channel / BLOCK * codec::block_bytes(self.layout.entry.element)
    }

    fn blocks(&self, first_channel: usize) -> usize {
        (self.layout.entry.width - first_channel).min(SIDE).div_ceil(BLOCK)
    }

    fn widen_entries<S: Simd>(
        &self,
        block: &Block,
        first_channel: usize,
        entries: Range<usize>,
        lines: &mut [f32],
    ) {
        let (Layout { entry: Entry { element, .. }, entry_bytes, .. }, blocks) =
            (self.layout, self.blocks(first_channel));
        let bytes = &self.memory[self.channel_offset(first_channel)..];
        vectorised!(
            S,
            for_each_type!(element => {
                let block_bytes = codec::block_bytes(element);
                for (entry, line) in entries.zip(lines.as_chunks_mut::<SIDE>().0) {
                    let start = block.place(entry) * entry_bytes;
                    unroll!(index in SIDE / BLOCK => if index < blocks {
                        let start = start + index * block_bytes;
                        let halves = codec::decode_block::<S>(element, &bytes[start..start + block_bytes]);
                        unroll!(half in 2 => halves[half].store(array_mut(line, index * BLOCK + half * LANES)));
                    });
                }
            })
        )
    }

    fn widen_channels<S: Simd>(&self, block: &Block, first_channel: usize, lines: &mut [f32]) {
        let (element, blocks) = (self.layout.entry.element, self.blocks(first_channel));
        let page = &self.memory[block.firsts[0] * self.layout.entry_bytes..];
        let (bytes, lines) =
            (&page[SIDE * self.channel_offset(first_channel)..], &mut lines[..blocks * BLOCK * SIDE]);
        vectorised!(
            S,
            for_each_type!(element => {
                let (unit, blocks) = (codec::unit_bytes(element), bytes.chunks_exact(SIDE * codec::block_bytes(element)));
                for (block, lines) in blocks.zip(lines.as_chunks_mut::<{ BLOCK * SIDE }>().0) {
                    let mut scales = [S::F::splat(1.0); SIDE / LANES];
                    if codec::is_quantized(element) {
                        let stored = &block[SIDE * codec::code_bytes(element)..];
                        unroll!(at in SIDE / LANES => scales[at] = S::F::load_f16(array(stored, at * LANES * SCALE_BYTES)));
                    }
                    for channel in 0..LANES {
                        unroll!(at in SIDE / LANES => {
                            let start = channel * SIDE + at * LANES;
                            let halves = codec::decode::<S>(element, &block[start * unit..], LANES * SIDE * unit, scales[at]);
                            unroll!(half in 2 => halves[half].store(array_mut(lines, start + half * LANES * SIDE)));
                        });
                    }
                }
            })
        )
    }
}

/// Turns the first `channels` columns of sixteen lines into the first sixteen columns of `channels` lines.
fn transpose<S: Simd>(from: &[f32], channels: usize, to: &mut [f32]) {
    /// For each stride, the lanes whose index has its bit.
    const UPPER: [[u8; VECTOR_BYTES]; 4] = {
        let (mut masks, mut index) = ([[0; VECTOR_BYTES]; 4], 0);
        while index < 4 * VECTOR_BYTES {
            let (step, byte) = (index / VECTOR_BYTES, index % VECTOR_BYTES);
            masks[step][byte] = if (byte / 4) >> step & 1 == 1 { 0xFF } else { 0 };
            index += 1;
        }
        masks
    };
    vectorised!(S, {
        for first in (0..channels).step_by(LANES) {
            let from: &[f32; (LANES - 1) * SIDE + LANES] = array(from, first);
            let to: &mut [f32; (LANES - 1) * SIDE + LANES] = array_mut(to, first * SIDE);
            let mut square = [S::F::splat(0.0); LANES];
            for (line, vector) in square.iter_mut().enumerate() {
                *vector = S::F::load(array(from, line * SIDE));
            }
            unroll!(step in 4 => unroll!(pair in LANES / 2 => {
                let (stride, upper) = (1 << step, S::I::load(&UPPER[step]));
                let low = pair / stride * 2 * stride + pair % stride;
                let (a, b) = (square[low], square[low + stride]);
                square[low] = blend::<S>(upper, a, b.swap_lanes(stride));
                square[low + stride] = blend::<S>(upper, a.swap_lanes(stride), b);
            }));
            for (line, vector) in square.iter().enumerate() {
                vector.store(array_mut(to, line * SIDE));
            }
        }
    })
}

/// With a constant mask, the optimiser makes one shuffle of this and the swap before it.
#[inline(always)]
fn blend<S: Simd>(mask: S::I, clear: S::F, set: S::F) -> S::F {
    S::from_bits(S::to_bits(clear) & (mask ^ S::I::splat(u32::MAX)) | S::to_bits(set) & mask)
}
