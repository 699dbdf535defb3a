//! The choice of instruction set.

use super::Simd;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

/// Work that is generic over the instruction set.
pub trait WithSimd {
    /// Its result.
    type Output;

    /// Does the work with `S`.
    fn call<S: Simd>(self) -> Self::Output;
}

impl Isa {
    /// All that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx512, super::avx512::detected()),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx2, super::avx2::detected()),
            (Kind::Portable, true),
        ];
        kinds.into_iter().filter(|&(_, detected)| detected).map(|(kind, _)| Self(kind)).collect()
    }

    /// `AVX-512`, `AVX2` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "AVX2",
            Kind::Portable => "portable",
        }
    }

    pub(crate) fn with<W: WithSimd>(self, work: W) -> W::Output {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => work.call::<super::avx512::Avx512>(),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => work.call::<super::avx2::Avx2>(),
            Kind::Portable => work.call::<super::portable::Portable>(),
        }
    }
}
