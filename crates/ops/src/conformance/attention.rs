//! Cases for [`Op::Attend`].

use super::Suite;
use super::inputs::noise;
use crate::{
    Attend, Batch, CacheShape, CacheType, Device, Entry, Mask, Op, PAGE_TOKENS, Past, Phase, Reach, Result,
    Row,
};

/// The reference rounds its cache alike, so only the arithmetic differs.
const TOLERANCE: f64 = 1e-3;

/// Two sequences over shuffled pages of one cache.
struct Case {
    shape: CacheShape,
    /// Query heads for each cached head.
    group: usize,
    /// Each sequence's prefilled and generated tokens.
    lens: [(usize, usize); 2],
    mask: Mask,
}

pub fn check(suite: &mut Suite) {
    let case = |heads, group, key_width, value_width, element, lens, mask| Case {
        shape: CacheShape {
            reach: Reach::Paged { pages: 32 },
            heads,
            key: Entry { width: key_width, element },
            value: Some(Entry { width: value_width, element }),
        },
        group,
        lens,
        mask,
    };
    for case in [
        case(2, 3, 64, 64, CacheType::F16, [(70, 3), (1, 5)], Mask::Causal),
        case(1, 8, 192, 128, CacheType::F16, [(9, 2), (20, 1)], Mask::Causal),
        case(3, 1, 20, 100, CacheType::F32, [(62, 7), (13, 0)], Mask::Causal),
        case(1, 2, 8, 8, CacheType::F16, [(510, 4), (760, 13)], Mask::Causal),
        case(2, 2, 32, 32, CacheType::F16, [(70, 0), (5, 0)], Mask::Full),
    ] {
        let (Entry { width: key_width, element }, value_width) = (case.shape.key, case.shape.value_width());
        let name = format!("attend {} x {key_width}/{value_width}, {element:?}, {:?}", case.group, case.mask);
        let whole = suite.compare(&name, value_width, TOLERANCE, |device| case.run(device, usize::MAX));
        if case.mask == Mask::Causal {
            for chunk in [1, 11] {
                suite.repeat(&name, &whole, |device| case.run(device, chunk));
            }
        }
    }
}

impl Case {
    /// Feeds each sequence at most `chunk` rows a step, and returns the first's results, then the second's.
    fn run(&self, device: &mut dyn Device, chunk: usize) -> Result<Vec<f32>> {
        let (heads, key_width, value_width, pages) =
            (self.shape.heads, self.shape.key.width, self.shape.value_width(), self.shape.reach.pages());
        let widths = [self.group * heads * key_width, heads * key_width, heads * value_width];
        let output_width = self.group * heads * value_width;
        let capacity: usize = self.lens.iter().map(|(prefilled, generated)| prefilled + generated).sum();
        let cache = device.alloc_cache(self.shape)?;
        let output = device.alloc_buffer(capacity, output_width)?;
        let attend = |device: &mut dyn Device, batch: &Batch, [query, key, value]: [_; 3]| {
            let scale = 2.0 / (key_width as f32).sqrt();
            device.begin(batch)?;
            device.run(
                batch,
                &Op::Attend(Attend {
                    query,
                    key,
                    value: Some(value),
                    cache,
                    scale,
                    sinks: None,
                    value_scale: 1.0,
                    mask: self.mask,
                    output,
                }),
            )
        };
        let tables = [0, 1]
            .map(|sequence| (0..pages as u32 / 2).map(|i| (i * 7 % 16) * 2 + sequence).collect::<Vec<_>>());

        // An earlier owner's values must not leak into the unused end of a page.
        let mut batch = Batch::default();
        let stale = capacity.min(PAGE_TOKENS);
        batch.push_run(
            Phase::Prefill,
            Past { pages: &tables[1], ..Past::default() },
            (0..stale).map(|row| Row::token(0, row, false)),
        );
        let mut inputs = [output; 3];
        for (input, width) in inputs.iter_mut().zip(widths) {
            *input = device.alloc_buffer(capacity, width)?;
            device.write(*input, &vec![f32::NAN; stale * width])?;
        }
        attend(device, &batch, inputs)?;

        let (mut done, mut results) = ([0, 0], [Vec::new(), Vec::new()]);
        while done[0] + done[1] < capacity {
            batch.clear();
            let mut values = [Vec::new(), Vec::new(), Vec::new()];
            for (sequence, (prefilled, generated)) in self.lens.into_iter().enumerate() {
                let start = done[sequence];
                let (phase, end) = if start < prefilled {
                    (Phase::Prefill, prefilled)
                } else {
                    (Phase::Decode, prefilled + generated)
                };
                done[sequence] = end.min(start.saturating_add(chunk));
                let positions = start..done[sequence];
                batch.push_run(
                    phase,
                    Past { len: start, slot: sequence, pages: &tables[sequence], tokens: &[] },
                    positions.clone().map(|at| Row::token(0, at, true)),
                );
                for position in positions {
                    for (kind, (values, width)) in values.iter_mut().zip(widths).enumerate() {
                        values.extend(noise(width, (position * 6 + kind * 2 + sequence) as u64));
                    }
                }
            }
            for (input, values) in inputs.iter().zip(&values) {
                device.write(*input, values)?;
            }
            attend(device, &batch, inputs)?;
            let rows = device.read(output)?;
            for (results, run) in results.iter_mut().zip(batch.runs()) {
                results.extend(&rows[run.rows.start * output_width..run.rows.end * output_width]);
            }
        }
        Ok(results.concat())
    }
}
