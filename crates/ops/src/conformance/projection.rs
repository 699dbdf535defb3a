//! Cases for [`Op::Project`].

use ettin_formats::exl3::Codebook;
use ettin_formats::{BlockMatrix, BlockType, Matrix};

use super::inputs::{begin, blocks, buffer_of, noise, row_formats, trellis, trellis_formats};
use super::{F32_TOLERANCE, Suite};
use crate::{Device, Gating, Norm, Op, Phase, Result, Row, Source, Target, Usage, Weight};

/// Rounding an activation to 8 bits of its run's largest, about 3 deviations, adds noise of
/// 3 / 127 / sqrt(12) = 0.7% to a product. This leaves room for short rows' spread around that.
pub const INT8_TOLERANCE: f64 = 1.5e-2;
/// For activations that 8 bits hold exactly. It allows a device to round weights to f16.
const LOSSLESS_TOLERANCE: f64 = 1e-3;

/// Row counts that reach each tile size and remainder.
const CHUNKS: [usize; 7] = [1, 2, 3, 4, 5, 7, 9];

pub fn check(suite: &mut Suite) {
    for matrix in row_formats().into_iter().chain(trellis_formats()) {
        check_format(suite, &matrix.format_name(), &matrix, &activations(matrix.cols(), CHUNKS.iter().sum()));
    }
    // Long rows and many of them, for kernels that cut either into passes.
    for matrix in [
        blocks(BlockType::Q4_0, 40, 4200),
        blocks(BlockType::F16, 40, 2100),
        trellis(Codebook::Mul1, 6, 128, 2200),
    ] {
        let name = format!("{}, long rows", matrix.format_name());
        check_format(suite, &name, &matrix, &activations(matrix.cols(), CHUNKS.iter().sum()));
    }
    check_format(suite, "Q8_0, many rows", &blocks(BlockType::Q8_0, 70, 64), &activations(64, 600));
    let router = blocks(BlockType::BF16, 20, 70);
    suite.compare("BF16, precise", router.rows(), F32_TOLERANCE, |device| {
        let weight = device.load_weight(&router, Usage::Precise)?;
        project(device, &router, weight, Phase::Prefill, &noise(7 * router.cols(), 1))
    });
    check_saturation(suite);
    check_undefined(suite);
    for phase in [Phase::Prefill, Phase::Decode] {
        for rows in [1, 19] {
            check_fused(suite, phase, rows);
        }
    }
}

/// Rows of very different sizes, one of them zero and one past the range of f16. Each is whole
/// numbers times a power of two, with 127 in every eight, so narrowing it loses nothing and one
/// wrong weight stands out.
fn activations(width: usize, rows: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(width as u64);
    let scales = [1.0, 2f32.powi(-27), 1024.0, 0.0, 0.25].into_iter().cycle().take(rows);
    let mut values = Vec::new();
    for scale in scales {
        let mut whole = |col: usize| {
            if col.is_multiple_of(8) { rng.choice([-127, 127]) } else { rng.choice(-127..=127i8) }
        };
        values.extend((0..width).filter_map(&mut whole).map(|whole| f32::from(whole) * scale));
    }
    values
}

fn check_format(suite: &mut Suite, name: &str, matrix: &Matrix, input: &[f32]) {
    // EXL3 narrows its activations after transforming them.
    let tolerance = if matches!(matrix, Matrix::Exl3(_)) { INT8_TOLERANCE } else { LOSSLESS_TOLERANCE };
    for phase in [Phase::Prefill, Phase::Decode] {
        let name = format!("{name}, {phase:?}");
        let whole = suite.compare(&name, matrix.rows(), tolerance, |device| {
            let weight = device.load_weight(matrix, Usage::Projection)?;
            project(device, matrix, weight, phase, input)
        });
        suite.repeat(&name, &whole, |device| {
            let weight = device.load_weight(matrix, Usage::Projection)?;
            let (mut results, mut rest) = (Vec::new(), input);
            for rows in CHUNKS.into_iter().cycle() {
                let chunk;
                (chunk, rest) = rest.split_at(rest.len().min(rows * matrix.cols()));
                if chunk.is_empty() {
                    break;
                }
                results.extend(project(device, matrix, weight, phase, chunk)?);
            }
            Ok(results)
        });
    }
}

fn project(
    device: &mut dyn Device,
    matrix: &Matrix,
    weight: Weight,
    phase: Phase,
    input: &[f32],
) -> Result<Vec<f32>> {
    let rows = input.len() / matrix.cols();
    let source = Source::Plain(buffer_of(device, input, matrix.cols())?);
    let output = device.alloc_buffer(rows, matrix.rows())?;
    let batch = begin(device, phase, (0..rows).map(|row| Row::token(0, row, true)))?;
    let targets = &[Target { weight, bias: None, output, accumulate: false }];
    device.run(&batch, &Op::Project { source, targets })?;
    Ok(device.read(output)?.to_vec())
}

/// The largest codes against the largest activations, where narrow integer sums would overflow.
fn check_saturation(suite: &mut Suite) {
    use BlockType::{IQ2_S, IQ4_NL, Q2_K, Q4_0, Q5_0, Q6_K, Q8_0};
    for block_type in [Q4_0, Q5_0, Q8_0, Q2_K, Q6_K, IQ4_NL, IQ2_S] {
        let mut block = vec![if block_type == Q8_0 { 0x7F } else { 0xFF }; block_type.block_bytes()];
        // Bytes 0x3C make every f16 scale about 1.
        let scale_bytes = match block_type {
            Q2_K => 80..84,
            Q6_K => 208..210,
            _ => 0..2,
        };
        block[scale_bytes].fill(0x3C);
        let (rows, cols) = (16, 256);
        let data = block.repeat(rows * cols / block_type.block_len()).into();
        let matrix = Matrix::Blocks(BlockMatrix { block_type, rows, cols, data });
        let input: Vec<f32> = [1.0, -1.0].repeat(6).into_iter().flat_map(|sign| vec![sign; cols]).collect();
        check_format(suite, &format!("{}, saturated", block_type.name()), &matrix, &input);
    }
}

/// A NaN in any place of a row must reach every output, or corrupt weights would go unnoticed.
fn check_undefined(suite: &mut Suite) {
    const COLS: usize = 32;
    let mut input = noise(COLS * COLS, 1);
    input.iter_mut().step_by(COLS + 1).for_each(|value| *value = f32::NAN);
    for matrix in [blocks(BlockType::Q8_0, 16, COLS), trellis(Codebook::Mul1, 4, 16, COLS)] {
        suite.compare(&format!("{}, NaN", matrix.format_name()), 16, 0.0, |device| {
            let weight = device.load_weight(&matrix, Usage::Projection)?;
            let results = project(device, &matrix, weight, Phase::Prefill, &input)?;
            Ok(results.iter().map(|value| f32::from(value.is_nan())).collect())
        });
    }
}

/// Each source, feeding layers of mixed formats with biases and residuals.
fn check_fused(suite: &mut Suite, phase: Phase, rows: usize) {
    const COLS: usize = 256;
    const OUTPUTS: usize = 45;
    let matrices = [
        blocks(BlockType::Q4_K, OUTPUTS, COLS),
        trellis(Codebook::Mul1, 5, OUTPUTS, COLS),
        blocks(BlockType::Q6_K, OUTPUTS, COLS),
        blocks(BlockType::F16, OUTPUTS, COLS),
        trellis(Codebook::Mcg, 8, OUTPUTS, COLS),
        blocks(BlockType::Q8_0, OUTPUTS, COLS),
    ];
    for kind in ["normed", "silu", "gated", "clamped", "sigmoid"] {
        let name = format!("{kind} source, {rows} rows, {phase:?}");
        // The sources are products, whose longer tails double the rounding error.
        suite.compare(&name, OUTPUTS, 2.0 * INT8_TOLERANCE, |device| {
            let mut input = noise(rows * COLS, 1);
            if kind != "normed" {
                // Far enough out for a careless exponential to overflow.
                input[..2].copy_from_slice(&[-200.0, -1e30]);
            }
            let input = buffer_of(device, &input, COLS)?;
            let up = buffer_of(device, &noise(rows * COLS, 2), COLS)?;
            let gated = |gating| Source::Gated { gate: input, up, gating };
            let source = match kind {
                "silu" => Source::Silu(input, 0.25),
                "gated" => gated(Gating::Silu),
                "clamped" => gated(Gating::ClampedSilu(0.8)),
                "sigmoid" => gated(Gating::Sigmoid),
                _ => Source::Normed(
                    input,
                    Norm { weight: device.load_vector(&noise(COLS, 3))?, epsilon: 0.25 },
                ),
            };
            let mut targets = Vec::new();
            for (index, matrix) in matrices.iter().enumerate() {
                let sized = |len, seed| noise(len, seed).iter().map(|value| value * 5.0).collect::<Vec<_>>();
                targets.push(Target {
                    weight: device.load_weight(matrix, Usage::Projection)?,
                    bias: (index % 3 != 2).then_some(device.load_vector(&sized(OUTPUTS, 4))?),
                    output: buffer_of(device, &sized(rows * OUTPUTS, 5), OUTPUTS)?,
                    accumulate: index < 3,
                });
            }
            let batch = begin(device, phase, (0..rows).map(|row| Row::token(0, row, true)))?;
            device.run(&batch, &Op::Project { source, targets: &targets })?;
            let mut results = Vec::new();
            for target in &targets {
                results.extend(device.read(target.output)?);
            }
            Ok(results)
        });
    }
}
