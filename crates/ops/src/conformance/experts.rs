//! Cases for [`Op::Experts`] and [`Op::ProjectHeads`].

use ettin_formats::exl3::Codebook;
use ettin_formats::{BlockMatrix, BlockType, Matrix};

use super::Suite;
use super::inputs::{begin, blocks, buffer_of, noise, trellis};
use super::projection::INT8_TOLERANCE;
use crate::{Device, Experts, Gating, Norm, Op, Phase, Result, Routing, Row, Scoring, SharedExpert, Source};

/// Three products, each with its own rounding, two of them under a gate with long tails.
const TOLERANCE: f64 = 3.0 * INT8_TOLERANCE;

struct Case {
    name: &'static str,
    /// Gate, up and down.
    sets: [Vec<Matrix>; 3],
    rows: usize,
    chosen: usize,
    /// Sigmoid scores with a bias, a clamp and an ungated shared expert, in place; or else softmax scores
    /// and a gated shared expert.
    like_glm: bool,
}

pub fn check(suite: &mut Suite) {
    let mixed = |rows, cols| -> Vec<_> {
        let blocks = [BlockType::Q4_0, BlockType::F16, BlockType::Q8_0].map(|kind| blocks(kind, rows, cols));
        let layers = [4, 5].map(|half_bits| trellis(Codebook::Mul1, half_bits, rows, cols));
        blocks.into_iter().chain(layers).collect()
    };
    let formats = |shift| {
        let mut up = mixed(96, 160);
        up.rotate_left(shift);
        [mixed(96, 160), up, mixed(160, 96)]
    };
    let narrow = |count: usize| {
        let matrix = |seed| {
            let data = BlockType::Q8_0.random(32 * 32, seed as u64).into();
            Matrix::Blocks(BlockMatrix { block_type: BlockType::Q8_0, rows: 32, cols: 32, data })
        };
        [0, 1, 2].map(|set| (set * count..(set + 1) * count).map(matrix).collect())
    };
    for case in [
        Case { name: "mixed formats", sets: formats(0), rows: 13, chosen: 2, like_glm: true },
        Case { name: "unlike gate and up", sets: formats(1), rows: 9, chosen: 3, like_glm: false },
        Case { name: "many experts", sets: narrow(37), rows: 70, chosen: 10, like_glm: false },
        Case { name: "crowded experts", sets: narrow(2), rows: 530, chosen: 2, like_glm: true },
    ] {
        let (name, width) = (format!("experts, {}", case.name), case.sets[2][0].rows());
        let whole = suite.compare(&name, width, TOLERANCE, |device| case.run(device, case.rows));
        for chunk in [1, 4] {
            suite.repeat(&name, &whole, |device| case.run(device, chunk));
        }
    }
    check_heads(suite, &mixed(45, 96), 7);
    check_heads(suite, &narrow(2)[0], 530);
}

impl Case {
    fn run(&self, device: &mut dyn Device, chunk: usize) -> Result<Vec<f32>> {
        let (count, width, like_glm) = (self.sets[0].len(), self.sets[0][0].cols(), self.like_glm);
        let [gate, up, down] = self.sets.each_ref().map(|set| device.load_set(set));
        // Whole logits tie, and the biases, which break only some ties, outweigh any rounding.
        let logits: Vec<_> = noise(self.rows * count, 1).iter().map(|logit| logit.round()).collect();
        let bias: Vec<_> = (0..count).map(|expert| (expert % 3) as f32 * 0.17).collect();
        let inputs = [
            (noise(self.rows * width, 2), width),
            (logits, count),
            (noise(self.rows * width, 3), width),
            (noise(self.rows, 4), 1),
        ];
        let mut buffers = Vec::new();
        for (values, width) in &inputs {
            buffers.push(buffer_of(device, &values[..chunk * width], *width)?);
        }
        let norm = Norm { weight: device.load_vector(&vec![0.1; width])?, epsilon: 1e-6 };
        let experts = Experts {
            source: Source::Normed(buffers[0], norm),
            routing: Routing {
                logits: buffers[1],
                scoring: if like_glm { Scoring::Sigmoid } else { Scoring::Softmax },
                bias: like_glm.then_some(device.load_vector(&bias)?),
                chosen: self.chosen,
                normalise: self.chosen != 3,
                scale: 2.5,
            },
            gate: gate?,
            up: up?,
            down: down?,
            gating: if like_glm { Gating::ClampedSilu(1.5) } else { Gating::Silu },
            shared: Some(SharedExpert { rows: buffers[2], gate: (!like_glm).then_some(buffers[3]) }),
            output: if like_glm {
                buffers[0]
            } else {
                buffer_of(device, &vec![f32::NAN; chunk * width], width)?
            },
            accumulate: like_glm,
        };
        let mut results = Vec::new();
        for first in (0..self.rows).step_by(chunk) {
            let rows = first..self.rows.min(first + chunk);
            for (buffer, (values, width)) in buffers.iter().zip(&inputs) {
                device.write(*buffer, &values[rows.start * width..rows.end * width])?;
            }
            let batch = begin(device, Phase::Prefill, rows.map(|row| Row::token(0, row, true)))?;
            device.run(&batch, &Op::Experts(experts))?;
            results.extend(device.read(experts.output)?);
        }
        Ok(results)
    }
}

fn check_heads(suite: &mut Suite, matrices: &[Matrix], rows: usize) {
    let (width, output_width) = (matrices.len() * matrices[0].cols(), matrices.len() * matrices[0].rows());
    let run = |device: &mut dyn Device, chunk: usize| {
        let (weights, output) = (device.load_set(matrices)?, device.alloc_buffer(chunk, output_width)?);
        let (input, mut results) = (device.alloc_buffer(chunk, width)?, Vec::new());
        for values in noise(rows * width, 1).chunks(chunk * width) {
            device.write(input, values)?;
            let batch =
                begin(device, Phase::Prefill, (0..values.len() / width).map(|row| Row::token(0, row, true)))?;
            device.run(&batch, &Op::ProjectHeads { input, weights, output })?;
            results.extend(device.read(output)?);
        }
        Ok(results)
    };
    let name = format!("{} heads, {rows} rows", matrices.len());
    let whole = suite.compare(&name, output_width, INT8_TOLERANCE, |device| run(device, rows));
    suite.repeat(&name, &whole, |device| run(device, 3));
}
