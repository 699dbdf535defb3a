//! The codebooks of the IQ and MXFP4 types. Their values are part of the file format, defined by
//! ggml (MIT licence, copyright the ggml authors).

/// The levels of `IQ4_NL` and `IQ4_XS`.
pub const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the value of each E2M1 code, which makes them integers.
pub const MXFP4_DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

const IQ2_LEVELS: [u8; 3] = [8, 25, 43];

/// Defines a codebook from a file with one little-endian u16 an entry. The word's bits are shared
/// evenly among the entry's values, lowest first, and each field is an index into `levels`.
macro_rules! codebook {
    ($(#[$doc:meta])* $name:ident: [[$value:ty; $width:literal]; $entries:literal] = $levels:expr) => {
        $(#[$doc])*
        #[inline]
        pub const fn $name() -> &'static [[$value; $width]; $entries] {
            // Kernels load an entry as one word, which should not straddle a cache line.
            #[repr(align(64))]
            struct Aligned([[$value; $width]; $entries]);
            static GRID: Aligned = {
                let packed: &[u8; 2 * $entries] = include_bytes!(concat!(stringify!($name), ".bin"));
                let (bits, mut grid, mut i) = (16 / $width, [[0; $width]; $entries], 0);
                while i < $entries * $width {
                    let (entry, field) = (i / $width, i % $width);
                    let word = u16::from_le_bytes([packed[2 * entry], packed[2 * entry + 1]]) as usize;
                    grid[entry][field] = $levels[(word >> (bits * field)) % (1 << bits)];
                    i += 1;
                }
                Aligned(grid)
            };
            &GRID.0
        }
    };
}

codebook! {
    /// The magnitudes of `IQ2_XXS`.
    iq2_xxs: [[u8; 8]; 256] = IQ2_LEVELS
}
codebook! {
    /// The magnitudes of `IQ2_XS`.
    iq2_xs: [[u8; 8]; 512] = IQ2_LEVELS
}
codebook! {
    /// The magnitudes of `IQ2_S`.
    iq2_s: [[u8; 8]; 1024] = IQ2_LEVELS
}
codebook! {
    /// The magnitudes of `IQ3_XXS`.
    iq3_xxs: [[u8; 4]; 256] = [4, 12, 20, 28, 36, 44, 52, 62]
}
codebook! {
    /// The magnitudes of `IQ3_S`.
    iq3_s: [[u8; 4]; 512] = [1, 3, 5, 7, 9, 11, 13, 15]
}
codebook! {
    /// The ternary values of `IQ1_S` and `IQ1_M`.
    iq1: [[i8; 8]; 2048] = [-1, 0, 1]
}
