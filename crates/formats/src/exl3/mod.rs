//! EXL3, the trellis-coded format of ExLlamaV3: linear layers, token tables and n-gram rings.

mod codebook;
mod linear;
mod scales;
mod table;
mod tile;

pub use codebook::Codebook;
pub use linear::Linear;
pub use scales::Scales;
pub use table::{Table, decode_ring, encode_ring, ring_bytes};
pub use tile::{pack_states, tile_position, unpack_states};

/// Applies the orthonormal Sylvester transform in place. It is its own inverse.
///
/// # Panics
/// If the length is not a power of two.
pub fn hadamard(values: &mut [f32]) {
    assert!(values.len().is_power_of_two(), "a transform of {} values", values.len());
    for stride in (0..values.len().ilog2()).map(|step| 1 << step) {
        for run in values.chunks_exact_mut(2 * stride) {
            let (low, high) = run.split_at_mut(stride);
            for (a, b) in low.iter_mut().zip(high) {
                (*a, *b) = (*a + *b, *a - *b);
            }
        }
    }
    let norm = (values.len() as f64).sqrt().recip() as f32;
    values.iter_mut().for_each(|value| *value *= norm);
}
