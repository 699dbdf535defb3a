//! Quantizes tables that are read a row at a time: token embeddings and n-gram rows.

use std::ops::Range;

use ettin_formats::exl3::{Table, encode_ring, hadamard, ring_bytes};
use ettin_formats::{Dtype, Tensor};
use half::f16;
use rayon::prelude::*;

use crate::Result;
use crate::layout::{Ngrams, Weights, floats, not_finite};
use crate::viterbi::Trellis;

/// Where the mul1 codebook thins out.
const REACH: f32 = 3.0;

/// A head's bias is the mean of about so many of its rows.
const BIAS_ROWS: usize = 4096;

/// Appends the ring nearest to `values`.
fn add_ring(values: &[f32], trellis: &Trellis, out: &mut Vec<u8>) {
    let rms = (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
    let peak = values.iter().fold(0.0, |peak, value| value.abs().max(peak));
    let step = (rms / trellis.usual_gain()).max((peak / REACH).min(2.0 * rms)).max(f32::MIN_POSITIVE);
    let mut states = vec![0; values.len()];
    trellis.encode(&Vec::from_iter(values.iter().map(|value| value / step)), &mut states);
    let coded = states.iter().map(|&state| trellis.codebook().value(state)).zip(values);
    let (along, energy) =
        coded.fold((0.0, 0.0), |(a, b), (coded, value)| (a + coded * value, b + coded * coded));
    encode_ring(along / f32::max(energy, f32::MIN_POSITIVE), &states, trellis.half_bits() / 2, out);
}

/// The rings in a row of token embeddings, and the size of one.
pub fn table_rings(cols: usize, bits: usize) -> (usize, usize) {
    (cols.div_ceil(Table::RING_LEN), ring_bytes(Table::RING_LEN, bits))
}

/// The tensors of a table of token embeddings. `on_rings` is told of each row's.
pub fn table(
    weights: &Weights,
    trellis: &Trellis,
    seed: u64,
    on_rings: &(dyn Fn(usize) + Sync),
) -> Result<[Tensor; 2]> {
    let (rings, ring_bytes) = table_rings(weights.cols, trellis.half_bits() / 2);
    let (values, mut rng) = (weights.read()?, fastrand::Rng::with_seed(seed));
    let signs = Vec::from_iter((0..rings * Table::RING_LEN).map(|_| if rng.bool() { 1.0 } else { -1.0 }));
    let rows = (0..weights.rows).into_par_iter().flat_map_iter(|row| {
        let mut signed = Vec::from_iter(values.row(row).iter().zip(&signs).map(|(value, sign)| value * sign));
        signed.resize(signs.len(), 0.0);
        let mut out = Vec::new();
        for ring in signed.chunks_exact_mut(Table::RING_LEN) {
            hadamard(ring);
            add_ring(ring, trellis, &mut out);
        }
        on_rings(rings);
        out
    });
    let (name, shape) = (&weights.name, [weights.rows, rings * ring_bytes / 2]);
    Ok([
        Tensor::new(format!("{name}.trellis"), Dtype::I16, &shape, rows.collect::<Vec<_>>()),
        floats(&format!("{name}.signs"), Dtype::F16, &[rings, Table::RING_LEN], &signs)?,
    ])
}

/// `[heads, cols]`: what each head's rows have in common.
pub fn head_bias(ngrams: &Ngrams) -> Result<Tensor> {
    let (table, heads) = (&ngrams.table, ngrams.offsets.len());
    let (mut sums, mut counts, mut row) =
        (vec![0.0; heads * table.cols()], vec![0; heads], vec![0.0; table.cols()]);
    for index in (0..table.rows()).step_by(table.rows().div_ceil(heads * BIAS_ROWS)) {
        let head = ngrams.head(index);
        table.decode_row(index, head, &mut row);
        table.release(index);
        sums[head * row.len()..].iter_mut().zip(&row).for_each(|(sum, value)| *sum += value);
        counts[head] += 1;
    }
    let mean = |(at, sum): (usize, &f32)| f16::from_f32(sum / counts[at / row.len()].max(1) as f32).to_f32();
    let means = Vec::from_iter(sums.iter().enumerate().map(mean));
    floats(&format!("{}.head_bias", ngrams.name), Dtype::F16, &[heads, row.len()], &means)
}

/// The rings of some rows of an n-gram table, less their heads' `bias`.
pub fn ngram_rows(
    ngrams: &Ngrams,
    rows: Range<usize>,
    bias: &[f32],
    trellis: &Trellis,
    on_rings: &(dyn Fn(usize) + Sync),
) -> Result<Vec<u8>> {
    const TASK_ROWS: usize = 256;
    let (table, starts) = (&ngrams.table, Vec::from_iter(rows.clone().step_by(TASK_ROWS)));
    let runs = starts.into_par_iter().map(|start| {
        let (own, mut row, mut out) =
            (start..rows.end.min(start + TASK_ROWS), vec![0.0; table.cols()], Vec::new());
        own.clone().for_each(|index| table.prefetch(index));
        for index in own.clone() {
            let head = ngrams.head(index);
            table.decode_row(index, head, &mut row);
            row.iter_mut().zip(&bias[head * table.cols()..]).for_each(|(value, bias)| *value -= bias);
            if !row.iter().all(|value| value.is_finite()) {
                return Err(not_finite(&ngrams.name));
            }
            add_ring(&row, trellis, &mut out);
        }
        table.release(start);
        on_rings(own.len());
        Ok(out)
    });
    Ok(runs.collect::<Result<Vec<_>>>()?.concat())
}
