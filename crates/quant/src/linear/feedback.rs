//! LDLQ: tiles are coded from the last inputs to the first, and each makes up for the errors before it.

use ettin_formats::exl3::{pack_states, tile_position};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::TILE;
use crate::algebra::cholesky;
use crate::viterbi::Trellis;

/// The factors `Uᵀ D U` of the inputs' moments, in blocks of a tile.
pub struct Feedback {
    /// `U`, to the right of its diagonal blocks.
    upper: Array2<f32>,
    /// The trace of `D`: an output's squared error over that of the codes.
    pub error_gain: f32,
}

impl Feedback {
    pub fn new(moments: Array2<f32>) -> Option<Self> {
        let (mut upper, mut error_gain) = (cholesky(moments)?, 0.0);
        for (index, mut band) in upper.axis_chunks_iter_mut(Axis(0), TILE).enumerate() {
            let block = band.slice(s![.., index * TILE..(index + 1) * TILE]).to_owned();
            error_gain += block.iter().map(|value| value * value).sum::<f32>();
            for row in (0..TILE).rev() {
                let (mut above, mut rest) = band.view_mut().split_at(Axis(0), row);
                let mut own = rest.row_mut(0);
                own /= block[(row, row)];
                for (earlier, mut values) in above.rows_mut().into_iter().enumerate() {
                    values.scaled_add(-block[(earlier, row)], &own);
                }
            }
        }
        Some(Self { upper, error_gain })
    }
}

/// Replaces `weights` with their codes' values, and returns the tiles in a file's order.
pub fn encode(
    weights: &mut Array2<f32>,
    feedback: Option<&Feedback>,
    trellis: &Trellis,
    on_tiles: &(dyn Fn(usize) + Sync),
) -> Vec<u8> {
    let (lines, tile_bytes) = (weights.ncols() / TILE, TILE * trellis.half_bits());
    let strips = Vec::from_iter(weights.axis_chunks_iter_mut(Axis(0), TILE));
    let strips = strips.into_par_iter().with_max_len(1).map(|strip| encode_strip(strip, feedback, trellis).0);
    let strips: Vec<_> = strips.inspect(|_| on_tiles(lines)).collect();
    let line = |line: usize| strips.iter().flat_map(move |strip| &strip[line * tile_bytes..][..tile_bytes]);
    (0..lines).flat_map(line).copied().collect()
}

/// The same for 16 outputs, which depend on no others. It also returns the codes' squared error.
fn encode_strip(
    mut strip: ArrayViewMut2<f32>,
    feedback: Option<&Feedback>,
    trellis: &Trellis,
) -> (Vec<u8>, f32) {
    let tile_bytes = TILE * trellis.half_bits();
    let mut tiles = vec![0; strip.ncols() / TILE * tile_bytes];
    let (mut errors, mut total, mut states) = (Array2::zeros(strip.dim()), 0.0, [0; TILE * TILE]);
    for (index, tile) in tiles.chunks_exact_mut(tile_bytes).enumerate().rev() {
        let (start, end) = (index * TILE, (index + 1) * TILE);
        let mut targets = strip.slice(s![.., start..end]).to_owned();
        if let Some(Feedback { upper, .. }) = feedback {
            let (errors, upper) = (errors.slice(s![.., end..]), upper.slice(s![start..end, end..]));
            general_mat_mul(1.0, &errors, &upper.t(), 1.0, &mut targets);
        }
        let targets: [f32; TILE * TILE] = std::array::from_fn(|position| {
            let (input, output) = tile_position(position);
            targets[(output, input)]
        });
        trellis.encode(&targets, &mut states);
        pack_states(&states, tile);
        for (position, (&state, target)) in states.iter().zip(targets).enumerate() {
            let ((input, output), value) = (tile_position(position), trellis.codebook().value(state));
            let at = (output, start + input);
            errors[at] = std::mem::replace(&mut strip[at], value) - value;
            total += (target - value).powi(2);
        }
    }
    (tiles, total)
}

/// What to multiply `weights` by, from trials on their first outputs. Feedback widens the targets by an amount
/// that only a trial shows.
pub fn best_gain(weights: ArrayView2<f32>, feedback: Option<&Feedback>, trellis: &Trellis) -> f32 {
    const STEP: f32 = 1.15;
    const FURTHEST: i32 = 8;
    let gain = |steps: f32| trellis.usual_gain() * STEP.powf(steps);
    let error = |steps: i32| {
        let gain = gain(steps as f32);
        encode_strip((&weights.slice(s![..TILE, ..]) * gain).view_mut(), feedback, trellis).1 / (gain * gain)
    };
    let (mut centre, mut errors): (_, Vec<_>) = (0i32, (-1..=1).into_par_iter().map(error).collect());
    loop {
        let [low, middle, high] = errors[..] else { unreachable!("three trials") };
        if middle < low.min(high) {
            return gain(centre as f32 + 0.5 * (low - high) / (low + high - 2.0 * middle));
        } else if centre.abs() == FURTHEST || middle == low.min(high) {
            return gain(centre as f32);
        } else if low < high {
            (centre, errors) = (centre - 1, vec![error(centre - 2), low, middle]);
        } else {
            (centre, errors) = (centre + 1, vec![middle, high, error(centre + 2)]);
        }
    }
}
