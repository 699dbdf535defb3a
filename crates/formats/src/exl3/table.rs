//! Tables that are read a row at a time: token embeddings and n-gram rows.

use super::{Codebook, Scales, hadamard};
use crate::Bytes;
use crate::blocks::signed_scale;
use crate::bytes::f16_at;

/// Bytes in a ring of `len` values at `bits` bits each.
pub const fn ring_bytes(len: usize, bits: usize) -> usize {
    2 + len * bits / 8
}

/// Decodes a ring: an f16 scale, then one symbol a value, read from the lowest bit up (unlike a
/// tile). The two lengths give the rate. An n-gram row is one ring of 160 plus its head's bias.
///
/// # Panics
/// If the lengths do not make 1 to 8 bits a value.
pub fn decode_ring(ring: &[u8], out: &mut [f32]) {
    let (scale, stream, len) = (f16_at(ring, 0), &ring[2..], out.len());
    let bits = stream.len() * 8 / len;
    assert!((1..=8).contains(&bits) && bits * len == stream.len() * 8, "{} bytes, {len} values", ring.len());
    let push = |state: u16, index: usize| {
        let (byte, shift) = (index * bits / 8, index * bits % 8);
        let window = u16::from_le_bytes([stream[byte], stream.get(byte + 1).copied().unwrap_or(0)]);
        state << bits | (window >> shift) & ((1 << bits) - 1)
    };
    // The first state continues from the last symbols.
    let mut state = (len.saturating_sub(16)..len).fold(0, push);
    for (index, value) in out.iter_mut().enumerate() {
        state = push(state, index);
        *value = Codebook::Mul1.value(state) * scale;
    }
}

/// Appends the ring of a closed path of `states`, each of which adds `bits` bits.
pub fn encode_ring(scale: f32, states: &[u16], bits: usize, out: &mut Vec<u8>) {
    out.extend(half::f16::from_f32(scale).to_le_bytes());
    for run in states.chunks_exact(8) {
        let stream =
            run.iter().rfold(0, |stream, &state| stream << bits | u64::from(state) & ((1 << bits) - 1));
        out.extend(&stream.to_le_bytes()[..bits]);
    }
}

/// Quantized token embeddings. A row is a run of rings, each transformed and multiplied by signs.
#[derive(Clone, Debug)]
pub struct Table {
    /// Tokens.
    pub rows: usize,
    /// The hidden size, without padding.
    pub cols: usize,
    /// Bits a value, 1 to 8.
    pub bits: usize,
    /// `[rows, cols.div_ceil(256), ring_bytes(256, bits)]` bytes.
    pub trellis: Bytes,
    /// `[cols.div_ceil(256), 256]`.
    pub signs: Scales,
}

impl Table {
    /// Values in each ring.
    pub const RING_LEN: usize = 256;

    /// A table of random bits, scales and signs, whose values have an RMS of roughly 1.
    pub fn random(rows: usize, cols: usize, bits: usize, seed: u64) -> Self {
        let (rings, ring_bytes) = (cols.div_ceil(Self::RING_LEN), ring_bytes(Self::RING_LEN, bits));
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut trellis = vec![0; rows * rings * ring_bytes];
        rng.fill(&mut trellis);
        for ring in trellis.chunks_exact_mut(ring_bytes) {
            ring[..2].copy_from_slice(&signed_scale(&mut rng, 1.0).to_le_bytes());
        }
        let signs = (0..rings * Self::RING_LEN).map(|_| if rng.bool() { 1.0 } else { -1.0 }).collect();
        Self { rows, cols, bits, trellis: trellis.into(), signs }
    }

    pub(crate) fn decode_row(&self, row: usize, out: &mut [f32]) {
        let ring_bytes = ring_bytes(Self::RING_LEN, self.bits);
        let rings = self.trellis[row * self.cols.div_ceil(Self::RING_LEN) * ring_bytes..].chunks(ring_bytes);
        let mut values = [0.0; Self::RING_LEN];
        for (index, (run, ring)) in out.chunks_mut(Self::RING_LEN).zip(rings).enumerate() {
            let signs = self.signs.iter_from(index * Self::RING_LEN);
            decode_ring(ring, &mut values);
            hadamard(&mut values);
            for ((out, value), sign) in run.iter_mut().zip(&values).zip(signs) {
                *out = value * sign;
            }
        }
    }
}
