//! Cases for [`Op::Convolve`] and [`Op::Delta`].

use super::inputs::noise;
use super::{F32_TOLERANCE, Suite};
use crate::{
    Batch, Buffer, Convolve, Decay, Delta, Device, HeadOrder, Norm, Op, Past, Phase, Result, Row, StateShape,
};

/// The tokens of two sequences.
const LENS: [usize; 2] = [37, 6];
const SLOTS: usize = 3;

/// Makes an operation on the given inputs, and names its output.
type Setup<'a> = &'a dyn Fn(&mut dyn Device, &[Buffer]) -> Result<(Op<'static>, Buffer)>;

pub fn check(suite: &mut Suite) {
    for (width, taps, dilation) in [(531, 4, 1), (40, 4, 3), (7, 1, 1)] {
        check_case(
            suite,
            &format!("convolve {taps} taps {dilation} apart"),
            &[width],
            width,
            &|device, inputs| {
                let weights = device.load_vector(&noise(taps * width, 1))?;
                let history =
                    device.alloc_state(StateShape { slots: SLOTS, len: (taps - 1) * dilation * width })?;
                Ok((Op::Convolve(Convolve { rows: inputs[0], weights, dilation, history }), inputs[0]))
            },
        );
    }
    for (key_heads, heads, key_width, width, order, decay_rule) in [
        (2, 6, 24, 128, HeadOrder::Grouped, Decay::Softplus),
        (2, 4, 16, 32, HeadOrder::Tiled, Decay::Softplus),
        (3, 3, 21, 48, HeadOrder::Grouped, Decay::Bounded(-5.0)),
    ] {
        let decay_len = if decay_rule == Decay::Softplus { heads } else { heads * key_width };
        let widths = [key_heads * key_width, key_heads * key_width, heads * width, heads, decay_len];
        check_case(
            suite,
            &format!("delta rule, {order:?}, {decay_rule:?}"),
            &widths,
            heads * width,
            &|device, inputs| {
                // Slow decays, so that old tokens still matter.
                let biases: Vec<_> = noise(decay_len, 1).iter().map(|bias| bias - 2.5).collect();
                let rates: Vec<_> = noise(heads, 2).iter().map(|log| (log * 0.5).exp()).collect();
                let delta = Delta {
                    query: inputs[0],
                    key: inputs[1],
                    value: inputs[2],
                    key_width,
                    order,
                    beta: inputs[3],
                    decay: inputs[4],
                    decay_bias: device.load_vector(&biases)?,
                    decay_rates: device.load_vector(&rates)?,
                    decay_rule,
                    norm: Norm { weight: device.load_vector(&noise(width, 3))?, epsilon: 1e-3 },
                    state: device.alloc_state(StateShape { slots: SLOTS, len: heads * key_width * width })?,
                    output: device.alloc_buffer(LENS.iter().sum(), heads * width)?,
                };
                Ok((Op::Delta(delta), delta.output))
            },
        );
    }
}

fn check_case(suite: &mut Suite, name: &str, widths: &[usize], width: usize, setup: Setup) {
    let whole = suite.compare(name, width, F32_TOLERANCE, |device| run(device, widths, setup, usize::MAX));
    for chunk in [1, 5] {
        suite.repeat(name, &whole, |device| run(device, widths, setup, chunk));
    }
}

/// Feeds each sequence at most `chunk` rows a step, in slots that hold NaN at first. The first sequence
/// moves to another slot after every step. Returns its results, then the second's.
fn run(device: &mut dyn Device, widths: &[usize], setup: Setup, chunk: usize) -> Result<Vec<f32>> {
    let inputs = widths.iter().map(|&width| device.alloc_buffer(LENS.iter().sum(), width));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let (op, output) = setup(device, &inputs)?;
    let step = |device: &mut dyn Device, batch: &Batch, row: &dyn Fn(usize, usize, usize) -> Vec<f32>| {
        for (kind, (&input, &width)) in inputs.iter().zip(widths).enumerate() {
            let places = batch
                .runs()
                .iter()
                .flat_map(|run| (run.cached_len..run.end_len()).map(|at| (run.slot % 2, at)));
            let values: Vec<_> =
                places.flat_map(|(sequence, at)| row(width, 2 * kind + sequence, at)).collect();
            device.write(input, &values)?;
        }
        device.begin(batch)?;
        device.run(batch, &op)
    };
    let push = |batch: &mut Batch, slot, tokens: std::ops::Range<usize>| {
        let past = Past { len: tokens.start, slot, ..Past::default() };
        batch.push_run(Phase::Prefill, past, tokens.map(|at| Row::token(0, at, true)));
    };
    let mut batch = Batch::default();
    (0..SLOTS).for_each(|slot| push(&mut batch, slot, 0..10));
    step(device, &batch, &|width, _, _| vec![f32::NAN; width])?;

    let (mut slot, mut results) = (0, [Vec::new(), Vec::new()]);
    for first in (0..LENS[0]).step_by(chunk) {
        batch.clear();
        for (slot, len) in [slot, 1].into_iter().zip(LENS).filter(|&(_, len)| first < len) {
            push(&mut batch, slot, first..len.min(first.saturating_add(chunk)));
        }
        step(device, &batch, &|width, kind, at| noise(width, (16 * at + kind) as u64))?;
        let rows = device.read(output)?;
        let width = rows.len() / batch.rows().len();
        for (results, run) in results.iter_mut().zip(batch.runs()) {
            results.extend(&rows[run.rows.start * width..run.rows.end * width]);
        }
        device.copy_slot(slot, 2 - slot)?;
        slot = 2 - slot;
    }
    Ok(results.concat())
}
