//! ggml's block layouts, which also cover plain floats.

mod codebook;
mod random;
mod simple;
mod superblock;

use crate::bytes::{f16_at, u16_at, u32_at};
pub(crate) use random::signed_scale;

/// Declares each type once: GGUF number, weights and bytes in a block, and the block's decoder.
macro_rules! block_types {
    ($($(#[$doc:meta])* $name:ident = $id:literal, $len:literal, $bytes:literal, $decode:expr;)*) => {
        /// How a run of weights along a row is stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[allow(non_camel_case_types)]
        pub enum BlockType {
            $($(#[$doc])* $name,)*
        }

        impl BlockType {
            /// Every type.
            pub const ALL: [BlockType; [$($id),*].len()] = [$(Self::$name),*];

            /// The name that ggml gives the type.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            /// The number that stands for the type in a GGUF file.
            pub const fn ggml_id(self) -> u32 {
                match self { $(Self::$name => $id,)* }
            }

            /// Weights in one block.
            pub const fn block_len(self) -> usize {
                match self { $(Self::$name => $len,)* }
            }

            /// Bytes in one block.
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$name => $bytes,)* }
            }

            /// Decodes whole blocks.
            ///
            /// # Panics
            /// If `bytes` and `out` do not hold the same whole number of blocks.
            pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
                match self { $(Self::$name => each_block::<$bytes, $len>(bytes, out, $decode),)* }
            }
        }
    };
}

block_types! {
    /// IEEE single precision.
    F32 = 0, 1, 4, |block, out| out[0] = f32::from_bits(u32_at(block, 0));
    /// IEEE half precision.
    F16 = 1, 1, 2, |block, out| out[0] = f16_at(block, 0);
    /// The upper half of an F32.
    BF16 = 30, 1, 2, |block, out| out[0] = f32::from_bits(u32::from(u16_at(block, 0)) << 16);
    /// 4-bit codes with a scale.
    Q4_0 = 2, 32, 18, simple::q4_0;
    /// 4-bit codes with a scale and an offset.
    Q4_1 = 3, 32, 20, simple::q4_1;
    /// 5-bit codes with a scale.
    Q5_0 = 6, 32, 22, simple::q5_0;
    /// 5-bit codes with a scale and an offset.
    Q5_1 = 7, 32, 24, simple::q5_1;
    /// 8-bit codes with a scale.
    Q8_0 = 8, 32, 34, simple::q8_0;
    /// 2-bit codes for -1 to 2 with a scale.
    Q2_0 = 42, 64, 18, simple::q2_0;
    /// 2-bit codes with a scale and an offset for every 16.
    Q2_K = 10, 256, 84, superblock::q2_k;
    /// 3-bit codes with a scale for every 16.
    Q3_K = 11, 256, 110, superblock::q3_k;
    /// 4-bit codes with a scale and an offset for every 32.
    Q4_K = 12, 256, 144, superblock::q4_k;
    /// 5-bit codes with a scale and an offset for every 32.
    Q5_K = 13, 256, 176, superblock::q5_k;
    /// 6-bit codes with a scale for every 16.
    Q6_K = 14, 256, 210, superblock::q6_k;
    /// Ternary codebook of 2048, with a scale for every 32.
    IQ1_S = 19, 256, 50, codebook::iq1_s;
    /// Ternary codebook of 2048, with a scale for every 16.
    IQ1_M = 29, 256, 56, codebook::iq1_m;
    /// Codebook of 256 runs of 8 magnitudes.
    IQ2_XXS = 16, 256, 66, codebook::iq2_xxs;
    /// Codebook of 512 runs of 8 magnitudes.
    IQ2_XS = 17, 256, 74, codebook::iq2_xs;
    /// Codebook of 1024 runs of 8 magnitudes.
    IQ2_S = 22, 256, 82, codebook::iq2_s;
    /// Codebook of 256 runs of 4 magnitudes.
    IQ3_XXS = 18, 256, 98, codebook::iq3_xxs;
    /// Codebook of 512 runs of 4 magnitudes.
    IQ3_S = 21, 256, 110, codebook::iq3_s;
    /// 16 unevenly spaced levels with a scale.
    IQ4_NL = 20, 32, 18, simple::iq4_nl;
    /// The levels of `IQ4_NL`, with a 6-bit scale for every 32.
    IQ4_XS = 23, 256, 136, superblock::iq4_xs;
    /// E2M1 floats with a power-of-two scale.
    MXFP4 = 39, 32, 17, simple::mxfp4;
}

impl BlockType {
    /// Bytes taken by `weights` weights, a whole number of blocks.
    pub const fn bytes_for(self, weights: usize) -> usize {
        weights / self.block_len() * self.block_bytes()
    }
}

fn each_block<const BYTES: usize, const LEN: usize>(
    bytes: &[u8],
    out: &mut [f32],
    decode: impl Fn(&[u8; BYTES], &mut [f32; LEN]),
) {
    let (blocks, spare_bytes) = bytes.as_chunks::<BYTES>();
    let (runs, spare_weights) = out.as_chunks_mut::<LEN>();
    assert!(
        blocks.len() == runs.len() && spare_bytes.is_empty() && spare_weights.is_empty(),
        "the input and output must hold the same whole number of blocks"
    );
    for (block, run) in blocks.iter().zip(runs) {
        decode(block, run);
    }
}

/// The 32 codes in 16 bytes: the low nibbles, then the high ones.
#[inline]
fn nibbles(bytes: &[u8]) -> [u8; 32] {
    let mut codes = [0; 32];
    for (i, byte) in bytes[..16].iter().enumerate() {
        (codes[i], codes[i + 16]) = (byte & 15, byte >> 4);
    }
    codes
}

/// Nibble `index` of a run that has the even ones in the low halves of its bytes.
#[inline]
fn nibble_at(bytes: &[u8], index: usize) -> u8 {
    (bytes[index / 2] >> (4 * (index % 2))) & 15
}
