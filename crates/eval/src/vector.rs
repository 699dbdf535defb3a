//! Arithmetic in forms that the compiler vectorises. Its order is fixed, so every processor gives the same bits.

const LANES: usize = 16;

/// Terms that are summed in f32 before they join a total in f64. A whole vocabulary in f32 would lose the
/// many small probabilities against the one large one.
pub const BLOCK_LEN: usize = 256;

/// `e` to the power `x`, within 3e-7 of its value for `x` within ±80, beyond which `x` is clamped. It is
/// exactly 1 at 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    /// Adding this leaves a whole number, with the exponent's bias, in the low bits.
    const SHIFT: f32 = (3 << 22) as f32 + 127.0;
    /// ln 2 in two parts, of which the first has exact products.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const SERIES: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let x = x.clamp(-80.0, 80.0);
    let shifted = x * std::f32::consts::LOG2_E + SHIFT;
    let whole = shifted - SHIFT;
    let rest = x - whole * LN_2[0] - whole * LN_2[1];
    let power = SERIES.iter().fold(1.0 / 720.0, |sum, coefficient| sum * rest + coefficient);
    power * f32::from_bits(shifted.to_bits() << 23)
}

/// The nearest whole number to `x`, which must be from 0 to 65535.
#[inline(always)]
pub fn round(x: f32) -> u16 {
    (x + (1 << 23) as f32).to_bits() as u16
}

#[inline(always)]
fn reduce(values: &[f32], start: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for group in groups {
        lanes = std::array::from_fn(|lane| join(lanes[lane], group[lane]));
    }
    lanes.iter().chain(rest).copied().fold(start, join)
}

/// The sum of a block.
pub fn sum(values: &[f32]) -> f64 {
    reduce(values, 0.0, |a, b| a + b).into()
}

/// The least and the greatest value.
pub fn extremes(values: &[f32]) -> (f32, f32) {
    (
        reduce(values, f32::INFINITY, |a, b| if b < a { b } else { a }),
        reduce(values, f32::NEG_INFINITY, |a, b| if b > a { b } else { a }),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_as_close_as_it_says() {
        assert_eq!(super::exp(0.0), 1.0);
        for x in (-80_000..=80_000).map(|step| step as f32 / 1000.0) {
            let error = f64::from(super::exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 3e-7, "{x}: {error}");
        }
    }
}
