//! The bits of a 16x16 tile: a ring of little-endian u32 words, each read from its top bit down.

use crate::bytes::u32_at;

/// The stream bit that follows the state at `position`.
fn state_end(position: usize, half_bits: usize) -> usize {
    (position + 1) * half_bits / 2
}

/// The 256 states of a tile, in position order. The tile's length, `16 * half_bits`, gives the rate.
pub fn unpack_states(tile: &[u8]) -> [u16; 256] {
    let (half_bits, ring_bits) = (tile.len() / 16, tile.len() * 8);
    std::array::from_fn(|position| {
        let end = state_end(position, half_bits);
        let start = if end < 16 { end + ring_bits - 16 } else { end - 16 };
        let first = start / 32 * 4;
        let second = if first + 4 == tile.len() { 0 } else { first + 4 };
        let window = u64::from(u32_at(tile, first)) << 32 | u64::from(u32_at(tile, second));
        (window >> (48 - start % 32)) as u16
    })
}

/// Writes a closed path of states as a tile, whose length gives the rate.
pub fn pack_states(states: &[u16; 256], tile: &mut [u8]) {
    let half_bits = tile.len() / 16;
    tile.fill(0);
    let mut start = 0;
    for (position, state) in states.iter().enumerate() {
        let end = state_end(position, half_bits);
        for bit in start..end {
            // Flipping the low two bits of a byte's index reverses the bytes of its word.
            tile[(bit / 8) ^ 3] |= ((state >> (end - 1 - bit)) as u8 & 1) << (7 - bit % 8);
        }
        start = end;
    }
}

/// The `(input, output)` within a tile of the state at `position`: a tensor-core operand's order.
pub const fn tile_position(position: usize) -> (usize, usize) {
    let (lane, slot) = (position / 8, position % 8);
    (2 * (lane % 4) + slot % 2 + 8 * (slot / 2 % 2), lane / 4 + 8 * (slot / 4))
}
