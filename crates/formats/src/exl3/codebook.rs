//! The functions that turn a trellis state into a weight.

use half::f16;

/// A hash from 16-bit states to roughly Gaussian f16 values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codebook {
    /// A multiply and an add, then the sum of two masked f16 halves. Layers without a marker use it.
    ThreeInst,
    /// `ThreeInst` without the add.
    Mcg,
    /// A multiply, then an affine function of the sum of the product's bytes.
    Mul1,
}

impl Codebook {
    /// Every codebook.
    pub const ALL: [Codebook; 3] = [Self::ThreeInst, Self::Mcg, Self::Mul1];

    /// The name that ExLlamaV3 gives the codebook.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ThreeInst => "3inst",
            Self::Mcg => "mcg",
            Self::Mul1 => "mul1",
        }
    }

    /// What a state is multiplied by, wrapping at 32 bits.
    pub const fn multiplier(self) -> u32 {
        match self {
            Self::ThreeInst => 89_226_354,
            Self::Mcg => 0xCBAC_1FED,
            Self::Mul1 => 0x83DC_D12D,
        }
    }

    /// Whether a layer may have `half_bits / 2` bits a weight: 1 to 8, or 1.5, 2.5 and 3.5 with mul1.
    pub const fn allows(self, half_bits: usize) -> bool {
        matches!((half_bits, self), (2 | 4 | 6 | 8 | 10 | 12 | 14 | 16, _) | (3 | 5 | 7, Self::Mul1))
    }

    /// The weight for a state, which is exactly an f16.
    #[inline]
    pub fn value(self, state: u16) -> f32 {
        let product = u32::from(state).wrapping_mul(self.multiplier());
        // Each of these is exact in f32, so the result is rounded only once.
        let exact = match self {
            Self::ThreeInst => sum_of_halves(product.wrapping_add(64_248_484)),
            Self::Mcg => sum_of_halves(product),
            Self::Mul1 => {
                let byte_sum: u16 = product.to_le_bytes().into_iter().map(u16::from).sum();
                f32::from(1024 + byte_sum) * (887.0 / 131_072.0) - 1329.0 / 128.0
            }
        };
        f16::from_f32(exact).to_f32()
    }
}

fn sum_of_halves(hash: u32) -> f32 {
    let halves = (hash & 0x8FFF_8FFF) ^ 0x3B60_3B60;
    f16::from_bits(halves as u16).to_f32() + f16::from_bits((halves >> 16) as u16).to_f32()
}
