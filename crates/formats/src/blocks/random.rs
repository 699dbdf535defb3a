//! Valid random blocks, for tests and benchmarks.

use half::{bf16, f16};

use super::BlockType;

impl BlockType {
    /// Random blocks that hold `weights` weights with an RMS of roughly 1. Every code bit is random,
    /// and scales are finite and take both signs where the layout allows.
    ///
    /// # Panics
    /// If `weights` is not a whole number of blocks.
    pub fn random(self, weights: usize, seed: u64) -> Vec<u8> {
        assert!(weights.is_multiple_of(self.block_len()), "{weights} weights do not fill {self:?} blocks");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = vec![0; self.bytes_for(weights)];
        rng.fill(&mut bytes);
        for block in bytes.chunks_exact_mut(self.block_bytes()) {
            self.draw_scales(block, &mut rng);
        }
        bytes
    }

    fn draw_scales(self, block: &mut [u8], rng: &mut fastrand::Rng) {
        let mut unit_rms = || (2.0 * rng.f32() - 1.0) * 3f32.sqrt();
        // The offset of each f16 factor, and about the RMS of the integers that it multiplies.
        let factors: &[(usize, f32)] = match self {
            Self::F32 => return block.copy_from_slice(&unit_rms().to_le_bytes()),
            Self::F16 => return block.copy_from_slice(&f16::from_f32(unit_rms()).to_le_bytes()),
            Self::BF16 => return block.copy_from_slice(&bf16::from_f32(unit_rms()).to_le_bytes()),
            Self::MXFP4 => return block[0] = rng.u8(124..=126),
            Self::IQ1_M => {
                let bits = signed_scale(rng, 7.4).to_bits();
                for (i, byte) in block[49..].iter_mut().step_by(2).enumerate() {
                    *byte = *byte & 15 | ((bits >> (4 * i)) as u8) << 4;
                }
                return;
            }
            Self::Q4_0 => &[(0, 4.6)],
            Self::Q4_1 => &[(0, 12.0), (2, 1.5)],
            Self::Q5_0 => &[(0, 9.2)],
            Self::Q5_1 => &[(0, 25.0), (2, 1.5)],
            Self::Q8_0 => &[(0, 74.0)],
            Self::Q2_0 => &[(0, 1.2)],
            Self::Q2_K => &[(80, 23.0), (82, 12.0)],
            Self::Q3_K => &[(108, 43.0)],
            Self::Q4_K => &[(0, 450.0), (2, 52.0)],
            Self::Q5_K => &[(0, 930.0), (2, 52.0)],
            Self::Q6_K => &[(208, 1370.0)],
            Self::IQ1_S => &[(0, 7.4)],
            Self::IQ2_XXS | Self::IQ2_XS | Self::IQ2_S => &[(0, 52.0)],
            Self::IQ3_XXS | Self::IQ3_S => &[(0, 145.0)],
            Self::IQ4_NL => &[(0, 68.0)],
            Self::IQ4_XS => &[(0, 1260.0)],
        };
        for &(offset, rms) in factors {
            block[offset..offset + 2].copy_from_slice(&signed_scale(rng, rms).to_le_bytes());
        }
    }
}

/// A random scale of either sign, between 0.5 and 1.5 over `divisor`.
pub(crate) fn signed_scale(rng: &mut fastrand::Rng, divisor: f32) -> f16 {
    let magnitude = (0.5 + rng.f32()) / divisor;
    f16::from_f32(if rng.bool() { magnitude } else { -magnitude })
}
