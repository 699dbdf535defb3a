//! Cases for the operations on streams, and for those that only move or rescale channels.

use super::inputs::{begin, buffer_of, noise};
use super::{F32_TOLERANCE, Suite};
use crate::{Buffer, Channels, Device, Match, Norm, Op, Phase, Reading, Result, Row, Sinkhorn, Writing};

const ROWS: usize = 11;

/// Runs the operation that `make` builds on buffers of noise, and compares the last of them.
fn check_op<const N: usize>(
    suite: &mut Suite,
    name: &str,
    widths: [usize; N],
    make: impl Fn(&mut dyn Device, [Buffer; N]) -> Result<Op<'static>>,
) {
    suite.compare(name, widths[N - 1], F32_TOLERANCE, |device| {
        let mut buffers = [Buffer(0); N];
        for (index, width) in widths.into_iter().enumerate() {
            buffers[index] = buffer_of(device, &noise(ROWS * width, index as u64), width)?;
        }
        let op = make(device, buffers)?;
        let batch = begin(device, Phase::Prefill, (0..ROWS).map(|row| Row::token(0, row, true)))?;
        device.run(&batch, &op)?;
        Ok(device.read(buffers[N - 1])?.to_vec())
    });
}

pub fn check(suite: &mut Suite) {
    for (n, width, rounds) in [(4, 45, 20), (3, 32, 1)] {
        let (all, mixing_len) = (n * width, n * (n + 2));
        check_op(suite, &format!("sinkhorn, {n} streams"), [mixing_len], |device, [rows]| {
            let (scales, bias) =
                (device.load_vector(&[0.7, 1.3, 2.0])?, device.load_vector(&noise(mixing_len, 9))?);
            Ok(Op::Sinkhorn(Sinkhorn { rows, streams: n, scales, bias, rounds, epsilon: 1e-3 }))
        });
        let readings: [(_, fn(_) -> _); 3] =
            [(1, |_| Reading::Mean), (mixing_len, Reading::Mixed), (all, Reading::Gated)];
        for (len, reading) in readings {
            check_op(
                suite,
                &format!("read {n} streams by {len}"),
                [all, len, width],
                |_, [streams, weights, output]| {
                    Ok(Op::ReadStreams { streams, reading: reading(weights), output })
                },
            );
        }
        let writings: [(_, fn(_) -> _); 3] =
            [(1, |_| Writing::Fill), (mixing_len, Writing::Mixed), (n, Writing::Gated)];
        for (len, writing) in writings {
            check_op(
                suite,
                &format!("write {n} streams by {len}"),
                [width, len, all],
                |_, [input, weights, streams]| {
                    Ok(Op::WriteStreams { input, writing: writing(weights), streams })
                },
            );
        }
        check_op(
            suite,
            &format!("match {n} streams"),
            [all, all, width, all],
            |_, [query, key, value, output]| Ok(Op::Match(Match { query, key, value, output })),
        );
        check_op(suite, &format!("normalise {n} groups"), [all, all], |device, [other, output]| {
            let norm = Norm { weight: device.load_vector(&noise(all, 9))?, epsilon: 0.1 };
            Ok(Op::Normalise { input: if n == 4 { other } else { output }, norm, group_width: width, output })
        });
    }
    check_op(suite, "add", [37, 37], |_, [input, output]| Ok(Op::Add { input, output }));
    check_op(suite, "extract", [60, 21], |_, [input, output]| {
        Ok(Op::Extract { input, channels: Channels { start: 13, len: 7, stride: 20 }, output })
    });
}
