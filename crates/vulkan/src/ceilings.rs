//! The two limits of a GPU's speed, measured.

use std::time::Instant;

use ettin_ops::Result;

use crate::command::{Cost, Dispatch};
use crate::queue::Queue;
use crate::{Driver, Kernel, Shader};

/// What a workgroup of `stream.comp` reads.
const GROUP_BYTES: usize = Kernel::THREADS * 8 * 16;
const PIECE_BYTES: usize = 256 << 20;
/// Products in a round of `spin.comp`.
const CHAINS: usize = 8;
const SPIN_GROUPS: usize = 1024;
/// A measurement is at least this long, so that a submit's own time is lost in it.
const LEAST_SECONDS: f64 = 0.05;
const TRIALS: usize = 3;

/// The best that simple kernels reach.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    /// Bytes read in a second.
    pub bandwidth: f64,
    /// Operations in a second, two to a multiply-add of f16 into f32, if there are cooperative matrices.
    pub matrix_rate: Option<f64>,
}

impl Ceilings {
    /// Reads `working_set_bytes`, which should be far more than the GPU's caches hold.
    pub fn measure(driver: Box<dyn Driver>, working_set_bytes: usize) -> Result<Self> {
        let queue = &mut Queue::new(driver);
        let sink = queue.reserve(4, "a benchmark")?;
        let piece_bytes = working_set_bytes.min(PIECE_BYTES).next_multiple_of(GROUP_BYTES);
        let pieces =
            (0..working_set_bytes.div_ceil(piece_bytes)).map(|_| queue.reserve(piece_bytes, "a benchmark"));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let stream = Dispatch::new(
            Kernel::new(Shader::Stream, Kernel::THREADS, &[]),
            [piece_bytes / GROUP_BYTES, 1, 1],
        );
        pieces.iter().try_for_each(|&piece| queue.push(stream.write(piece).write(sink).word(1)))?;
        // No one reads the sink, so its writers need no barriers between them.
        let passes = best_rate(queue, |queue, passes| {
            let mut all = (0..passes).flat_map(|_| &pieces);
            all.try_for_each(|&piece| queue.push(stream.read(piece).read(sink).word(0)))
        })?;
        let bandwidth = passes * (pieces.len() * piece_bytes) as f64;

        let Some(tile) = queue.profile().matrix_tile else {
            return Ok(Self { bandwidth, matrix_rate: None });
        };
        let round_products = SPIN_GROUPS * Kernel::THREADS / queue.profile().subgroup * CHAINS * tile.pow(3);
        let cost = |rounds| Cost { matrix_products: rounds * round_products, ..Cost::default() };
        let spin =
            Dispatch::new(Kernel::new(Shader::Spin, Kernel::THREADS, &[]), [SPIN_GROUPS, 1, 1]).read(sink);
        let rounds = best_rate(queue, |queue, rounds| {
            let most = cost(1).fitting();
            let mut parts = (0..rounds).step_by(most).map(|first| most.min(rounds - first));
            parts.try_for_each(|rounds| queue.push(spin.word(rounds).cost(cost(rounds))))
        })?;
        Ok(Self { bandwidth, matrix_rate: Some(2.0 * rounds * round_products as f64) })
    }
}

/// Units of work in a second, at best. `record` is given a number of them.
fn best_rate(queue: &mut Queue, record: impl Fn(&mut Queue, usize) -> Result<()>) -> Result<f64> {
    let mut seconds = |units| {
        record(queue, units)?;
        let started = Instant::now();
        queue.flush().map(|()| started.elapsed().as_secs_f64())
    };
    // The first run compiles.
    seconds(1)?;
    let mut units = 1;
    while seconds(units)? < LEAST_SECONDS && units < 1 << 16 {
        units *= 2;
    }
    (0..TRIALS).try_fold(0f64, |best, _| Ok(best.max(units as f64 / seconds(units)?)))
}
