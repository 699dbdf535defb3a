//! AVX2, FMA and F16C, with each vector in two registers.

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use super::{Floats, Ints, LANES, Simd, VECTOR_BYTES};

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

#[derive(Clone, Copy)]
pub struct Avx2;

#[derive(Clone, Copy)]
pub struct I(__m256i, __m256i);

#[derive(Clone, Copy)]
pub struct F(__m256, __m256);

/// Defines methods whose bodies use intrinsics.
macro_rules! methods {
    ($(fn $name:ident$([$($generics:tt)*])?($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name$(<$($generics)*>)?($($parameters)*) $(-> $result)? {
            // SAFETY: this instruction set's types leave the module only through `Isa::with`, after
            // detection. Loads and stores are unaligned and stay inside the arrays they are given.
            unsafe { $body }
        }
    )*};
}
pub(super) use methods;

/// Defines methods that apply one intrinsic to each register.
macro_rules! on_both {
    ($($name:ident = $intrinsic:ident),*) => {
        methods! {$(
            fn $name(self, other: Self) -> Self { Self($intrinsic(self.0, other.0), $intrinsic(self.1, other.1)) }
        )*}
    };
}

macro_rules! operators {
    ($vector:ty: $($trait:ident $name:ident = $intrinsic:ident),*) => {$(
        impl $trait for $vector {
            type Output = Self;
            on_both!($name = $intrinsic);
        }
    )*};
}

operators!(I: BitAnd bitand = _mm256_and_si256, BitOr bitor = _mm256_or_si256, BitXor bitxor = _mm256_xor_si256);
operators!(I: Add add = _mm256_add_epi32, Mul mul = _mm256_mullo_epi32);
operators!(F: Add add = _mm256_add_ps, Sub sub = _mm256_sub_ps, Mul mul = _mm256_mul_ps, Div div = _mm256_div_ps);

impl Shl<usize> for I {
    type Output = Self;
    methods! {
        fn shl(self, bits: usize) -> Self {
            let bits = _mm_cvtsi32_si128(bits as i32);
            Self(_mm256_sll_epi32(self.0, bits), _mm256_sll_epi32(self.1, bits))
        }
    }
}

impl Shr<usize> for I {
    type Output = Self;
    methods! {
        fn shr(self, bits: usize) -> Self {
            let bits = _mm_cvtsi32_si128(bits as i32);
            Self(_mm256_srl_epi32(self.0, bits), _mm256_srl_epi32(self.1, bits))
        }
    }
}

impl Simd for Avx2 {
    type I = I;
    type F = F;

    const REGISTERS: usize = 8;
    const DOTS_BYTES: bool = false;

    methods! {
        fn enter[R](work: impl FnOnce() -> R) -> R { enter(work) }
        fn to_floats(ints: I) -> F { F(_mm256_cvtepi32_ps(ints.0), _mm256_cvtepi32_ps(ints.1)) }
        fn round(floats: F) -> I { I(_mm256_cvtps_epi32(floats.0), _mm256_cvtps_epi32(floats.1)) }
        fn from_bits(bits: I) -> F { F(_mm256_castsi256_ps(bits.0), _mm256_castsi256_ps(bits.1)) }
        fn to_bits(floats: F) -> I { I(_mm256_castps_si256(floats.0), _mm256_castps_si256(floats.1)) }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
#[inline(never)]
fn enter<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[target_feature(enable = "avx2")]
#[inline]
fn pin(mut register: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) register, options(nomem, nostack, preserves_flags)) };
    register
}

impl Ints for I {
    on_both!(
        add_halves = _mm256_add_epi16,
        mul_halves = _mm256_mullo_epi16,
        mul_halves_high = _mm256_mulhi_epu16,
        pair_bytes = _mm256_maddubs_epi16,
        pair_halves = _mm256_madd_epi16
    );

    methods! {
        fn splat(value: u32) -> Self { Self(_mm256_set1_epi32(value as i32), _mm256_set1_epi32(value as i32)) }
        fn load(bytes: &[u8; VECTOR_BYTES]) -> Self {
            let from = bytes.as_ptr().cast::<__m256i>();
            Self(_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1)))
        }
        fn store(self, bytes: &mut [u8; VECTOR_BYTES]) {
            let to = bytes.as_mut_ptr().cast::<__m256i>();
            _mm256_storeu_si256(to, self.0);
            _mm256_storeu_si256(to.add(1), self.1);
        }
        fn load_halves(bytes: &[u8; 2 * LANES]) -> Self {
            let from = bytes.as_ptr().cast::<__m128i>();
            Self(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), _mm256_cvtepu16_epi32(_mm_loadu_si128(from.add(1))))
        }
        fn load_bytes(bytes: &[u8; LANES]) -> Self {
            let from = bytes.as_ptr();
            Self(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)), _mm256_cvtepu8_epi32(_mm_loadu_si64(from.add(8))))
        }
        fn store_bytes(self, bytes: &mut [u8; LANES]) {
            let halves = _mm256_packs_epi32(self.0, self.1);
            let packed = _mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storeu_si128(bytes.as_mut_ptr().cast(), _mm_shuffle_epi32::<0b11_01_10_00>(packed));
        }
        fn funnel_halves(self, low: Self, bits: usize) -> Self {
            let (up, down) = (_mm_cvtsi32_si128(bits as i32), _mm_cvtsi32_si128(16 - bits as i32));
            Self(_mm256_sll_epi16(self.0, up), _mm256_sll_epi16(self.1, up))
                | Self(_mm256_srl_epi16(low.0, down), _mm256_srl_epi16(low.1, down))
        }
        fn lookup(self, table: &[u8; 16]) -> Self {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            Self(_mm256_shuffle_epi8(table, self.0), _mm256_shuffle_epi8(table, self.1))
        }
        fn gather[const N: usize](self, table: &[u32; N]) -> Self {
            const { assert!(N.is_power_of_two()) };
            let (indices, table) = (self.mask(N as u32 - 1), table.as_ptr().cast());
            Self(_mm256_i32gather_epi32::<4>(table, indices.0), _mm256_i32gather_epi32::<4>(table, indices.1))
        }
        fn rotate_eights(self) -> Self {
            let order = _mm256_setr_epi32(7, 0, 1, 2, 3, 4, 5, 6);
            Self(_mm256_permutevar8x32_epi32(self.0, order), _mm256_permutevar8x32_epi32(self.1, order))
        }
        fn pinned(self) -> Self { Self(pin(self.0), pin(self.1)) }
    }
}

/// Sixteen E4M3 bytes as f16 bits. Sign extension fills the spare exponent bit, so it is cleared.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn e4m3_as_f16(bytes: &[u8; LANES]) -> __m256i {
    let halves = _mm256_cvtepi8_epi16(bytemuck::cast(*bytes));
    _mm256_and_si256(_mm256_slli_epi16::<7>(halves), _mm256_set1_epi16(!0x4000))
}

impl Floats for F {
    on_both!(max = _mm256_max_ps, min = _mm256_min_ps);

    methods! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value), _mm256_set1_ps(value)) }
        fn load(values: &[f32; LANES]) -> Self {
            Self(_mm256_loadu_ps(values.as_ptr()), _mm256_loadu_ps(values.as_ptr().add(8)))
        }
        fn store(self, values: &mut [f32; LANES]) {
            _mm256_storeu_ps(values.as_mut_ptr(), self.0);
            _mm256_storeu_ps(values.as_mut_ptr().add(8), self.1);
        }
        fn load_f16(bytes: &[u8; 2 * LANES]) -> Self {
            let from = bytes.as_ptr().cast::<__m128i>();
            Self(_mm256_cvtph_ps(_mm_loadu_si128(from)), _mm256_cvtph_ps(_mm_loadu_si128(from.add(1))))
        }
        fn store_f16(self, bytes: &mut [u8; 2 * LANES]) {
            let to = bytes.as_mut_ptr().cast::<__m128i>();
            _mm_storeu_si128(to, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
            _mm_storeu_si128(to.add(1), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.1));
        }
        fn load_e4m3(bytes: &[u8; LANES]) -> Self {
            let halves = e4m3_as_f16(bytes);
            Self(_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(halves)))
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm256_fmadd_ps(self.0, factor.0, addend.0), _mm256_fmadd_ps(self.1, factor.1, addend.1))
        }
        fn swap_lanes(self, stride: usize) -> Self {
            let Self(low, high) = self;
            match stride {
                1 => Self(_mm256_permute_ps::<0xB1>(low), _mm256_permute_ps::<0xB1>(high)),
                2 => Self(_mm256_permute_ps::<0x4E>(low), _mm256_permute_ps::<0x4E>(high)),
                4 => Self(_mm256_permute2f128_ps::<1>(low, low), _mm256_permute2f128_ps::<1>(high, high)),
                _ => Self(high, low),
            }
        }
        fn first(self) -> f32 { _mm256_cvtss_f32(self.0) }
    }
}
