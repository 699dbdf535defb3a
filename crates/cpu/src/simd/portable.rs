//! Plain arrays, which the compiler vectorises as far as the target allows. The longer operations
//! stay out of line: inlined into every kernel, they would double the size of the program.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use bytemuck::cast;
use half::f16;

use super::{Floats, Ints, LANES, Simd, VECTOR_BYTES};

#[derive(Clone, Copy)]
pub struct Portable;

#[derive(Clone, Copy)]
pub struct I([u32; LANES]);

#[derive(Clone, Copy)]
pub struct F([f32; LANES]);

/// An array of `$value` for each `$index`.
macro_rules! each {
    ($index:ident => $value:expr) => {
        std::array::from_fn(|$index| $value)
    };
}

macro_rules! operators {
    ($vector:ty: $($trait:ident $name:ident = $method:ident),*) => {$(
        impl $trait for $vector {
            type Output = Self;

            #[inline]
            fn $name(self, other: Self) -> Self {
                Self(each!(lane => self.0[lane].$method(other.0[lane])))
            }
        }
    )*};
}

operators!(I: BitAnd bitand = bitand, BitOr bitor = bitor, BitXor bitxor = bitxor);
operators!(I: Add add = wrapping_add, Mul mul = wrapping_mul);
operators!(F: Add add = add, Sub sub = sub, Mul mul = mul, Div div = div);

impl Shl<usize> for I {
    type Output = Self;

    fn shl(self, bits: usize) -> Self {
        Self(self.0.map(|lane| lane << bits))
    }
}

impl Shr<usize> for I {
    type Output = Self;

    fn shr(self, bits: usize) -> Self {
        Self(self.0.map(|lane| lane >> bits))
    }
}

impl Simd for Portable {
    type I = I;
    type F = F;

    const REGISTERS: usize = 8;
    const DOTS_BYTES: bool = true;
    const SPECIALISES: bool = false;

    fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    fn to_floats(ints: I) -> F {
        F(ints.0.map(|lane| lane as i32 as f32))
    }

    #[inline(never)]
    fn round(floats: F) -> I {
        I(floats.0.map(|lane| lane.round_ties_even() as i32 as u32))
    }

    fn from_bits(bits: I) -> F {
        F(cast(bits.0))
    }

    fn to_bits(floats: F) -> I {
        I(cast(floats.0))
    }
}

impl I {
    fn bytes(self) -> [u8; VECTOR_BYTES] {
        cast(self.0)
    }

    fn zip_halves(self, other: Self, combine: impl Fn(u16, u16) -> u16) -> Self {
        let [a, b]: [[u16; 2 * LANES]; 2] = cast([self.0, other.0]);
        Self(cast::<[u16; 2 * LANES], _>(each!(half => combine(a[half], b[half]))))
    }
}

impl Ints for I {
    fn splat(value: u32) -> Self {
        Self([value; LANES])
    }

    fn load(bytes: &[u8; VECTOR_BYTES]) -> Self {
        Self(cast(*bytes))
    }

    fn store(self, bytes: &mut [u8; VECTOR_BYTES]) {
        *bytes = self.bytes();
    }

    fn load_halves(bytes: &[u8; 2 * LANES]) -> Self {
        Self(cast::<_, [u16; LANES]>(*bytes).map(u32::from))
    }

    fn load_bytes(bytes: &[u8; LANES]) -> Self {
        Self(bytes.map(u32::from))
    }

    fn store_bytes(self, bytes: &mut [u8; LANES]) {
        *bytes = self.0.map(|lane| lane as u8);
    }

    fn add_halves(self, other: Self) -> Self {
        self.zip_halves(other, u16::wrapping_add)
    }

    #[inline(never)]
    fn mul_halves(self, other: Self) -> Self {
        self.zip_halves(other, u16::wrapping_mul)
    }

    #[inline(never)]
    fn mul_halves_high(self, other: Self) -> Self {
        self.zip_halves(other, |a, b| ((u32::from(a) * u32::from(b)) >> 16) as u16)
    }

    #[inline(never)]
    fn funnel_halves(self, low: Self, bits: usize) -> Self {
        self.zip_halves(low, |high, low| high << bits | low >> (16 - bits))
    }

    #[inline(never)]
    fn pair_bytes(self, signed: Self) -> Self {
        self.zip_halves(signed, |a, b| {
            let product = |shift: u32| i16::from((a >> shift) as u8) * i16::from((b >> shift) as i8);
            product(0).wrapping_add(product(8)) as u16
        })
    }

    #[inline(never)]
    fn pair_halves(self, other: Self) -> Self {
        let product = |lane: usize, shift: u32| {
            i32::from((self.0[lane] >> shift) as i16) * i32::from((other.0[lane] >> shift) as i16)
        };
        Self(each!(lane => product(lane, 0).wrapping_add(product(lane, 16)) as u32))
    }

    #[inline(never)]
    fn lookup(self, table: &[u8; 16]) -> Self {
        Self(cast(self.bytes().map(|byte| table[usize::from(byte & 15)])))
    }

    #[inline(never)]
    fn gather<const N: usize>(self, table: &[u32; N]) -> Self {
        Self(self.0.map(|lane| table[lane as usize % N]))
    }

    #[inline(never)]
    fn dot_bytes(self, unsigned: Self, signed: Self) -> Self {
        let (unsigned, signed) = (unsigned.bytes(), signed.bytes());
        let product = |byte: usize| i32::from(unsigned[byte]) * i32::from(signed[byte] as i8);
        self + Self(each!(lane => (0..4).map(|byte| product(4 * lane + byte)).sum::<i32>() as u32))
    }

    fn rotate_eights(self) -> Self {
        Self(each!(lane => self.0[lane / 8 * 8 + (lane + 7) % 8]))
    }
}

impl Floats for F {
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    fn load(values: &[f32; LANES]) -> Self {
        Self(*values)
    }

    fn store(self, values: &mut [f32; LANES]) {
        *values = self.0;
    }

    #[inline(never)]
    fn load_f16(bytes: &[u8; 2 * LANES]) -> Self {
        Self(cast::<_, [f16; LANES]>(*bytes).map(f16::to_f32))
    }

    #[inline(never)]
    fn store_f16(self, bytes: &mut [u8; 2 * LANES]) {
        *bytes = cast(self.0.map(f16::from_f32));
    }

    #[inline(never)]
    fn load_e4m3(bytes: &[u8; LANES]) -> Self {
        Self(bytes.map(|byte| f16::from_bits((byte as i8 as u16) << 7 & !0x4000).to_f32()))
    }

    #[inline(never)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(each!(lane => self.0[lane].mul_add(factor.0[lane], addend.0[lane])))
    }

    fn max(self, other: Self) -> Self {
        Self(each!(lane => if self.0[lane] > other.0[lane] { self.0[lane] } else { other.0[lane] }))
    }

    fn min(self, other: Self) -> Self {
        Self(each!(lane => if self.0[lane] < other.0[lane] { self.0[lane] } else { other.0[lane] }))
    }

    fn swap_lanes(self, stride: usize) -> Self {
        Self(each!(lane => self.0[lane ^ stride]))
    }

    fn first(self) -> f32 {
        self.0[0]
    }
}
