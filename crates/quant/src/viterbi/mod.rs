//! The search for the closed path through the trellis that is nearest to some values.
//!
//! A state is the last 16 bits of the stream. A node is the part of a state that the next one keeps, and each
//! step finds the cheapest path to every node.

mod floats;
mod words;

use std::cell::RefCell;

use bytemuck::Pod;
use ettin_formats::exl3::Codebook;

use floats::Floats;
use words::Words;

const STATES: usize = 1 << 16;

/// Kernels read this many costs past the last node.
const SLACK: usize = 64;

/// Costs are kept once in so many bits of the stream, and the way back recomputes those between. Keeping all
/// would take 8 MiB a thread at 2 bits, and leave the cache.
const KEPT_EVERY_BITS: usize = 6;

/// How far the search for the node that closes the ring looks to each side of it.
const LEAD_BITS: usize = 512;

/// The values of adjacent states.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Chunk<T, const LEN: usize>([T; LEN]);

/// One position of the search.
struct Step<'a, M: Metric> {
    /// For each chunk of `next`, the chunks of states that lead to it.
    table: &'a [M::Chunk],
    target: M::Value,
    /// What this position adds to the stream.
    bits: usize,
    costs: &'a [M::Cost],
    /// The least of `costs`, which may be taken from all of `next`.
    floor: M::Cost,
    next: &'a mut [M::Cost],
}

/// The arithmetic of costs.
trait Metric: Sized {
    type Value: Copy;
    type Chunk;
    type Cost: Pod + PartialOrd + Into<f32>;
    const CHUNK_LEN: usize;
    const FREE: Self::Cost;
    const BARRED: Self::Cost;

    fn value(value: f32) -> Self::Value;
    fn chunk(value: impl Fn(usize) -> Self::Value) -> Self::Chunk;
    fn error(chunk: &Self::Chunk, lane: usize, target: Self::Value) -> f32;
    /// Fills `next`, and returns its floor.
    fn step(&self, step: Step<Self>) -> Self::Cost;
}

type RingSearch = dyn Fn(&[f32], &mut [u16]) + Send + Sync;

/// A codebook at one rate.
pub struct Trellis {
    codebook: Codebook,
    half_bits: usize,
    search: Box<RingSearch>,
}

impl Trellis {
    /// # Panics
    /// If the codebook does not allow the rate.
    pub fn new(codebook: Codebook, half_bits: usize) -> Self {
        assert!(codebook.allows(half_bits));
        if half_bits <= 2 * Words::MAX_BITS {
            Self::with(Words::available()[0], codebook, half_bits)
        } else {
            Self::with(Floats, codebook, half_bits)
        }
    }

    fn with<M>(metric: M, codebook: Codebook, half_bits: usize) -> Self
    where
        M: Metric<Chunk: Send + Sync> + Send + Sync + 'static,
    {
        let table = |dropped_bits: usize| {
            let nodes = STATES >> dropped_bits;
            let starts = (0..nodes).step_by(M::CHUNK_LEN).flat_map(|node| (node..STATES).step_by(nodes));
            Vec::from_iter(
                starts.map(|start| M::chunk(|lane| M::value(codebook.value((start + lane) as u16)))),
            )
        };
        let tables = Vec::from_iter((half_bits / 2..=half_bits.div_ceil(2)).map(table));
        let search = Search { metric, half_bits, tables };
        Self { codebook, half_bits, search: Box::new(move |targets, states| search.ring(targets, states)) }
    }

    pub fn codebook(&self) -> Codebook {
        self.codebook
    }

    /// Twice the bits a weight.
    pub fn half_bits(&self) -> usize {
        self.half_bits
    }

    /// Writes the states of a closed path near `targets`, whose count is even and at least 16.
    pub fn encode(&self, targets: &[f32], states: &mut [u16]) {
        (self.search)(targets, states);
    }

    /// What values with an RMS of 1 are best multiplied by, roughly. Finer rates gain more from staying clear
    /// of the codebook's thin tails.
    pub fn usual_gain(&self) -> f32 {
        let rms = if self.codebook == Codebook::Mul1 { 1.0 } else { 1.244 };
        rms * (1.08 - 0.018 * self.half_bits as f32)
    }
}

/// The squared error that a rate leaves on Gaussian values with an RMS of 1.
pub fn usual_error(half_bits: usize) -> f64 {
    1.1 * 0.5f64.powi(half_bits as i32)
}

struct Search<M: Metric> {
    metric: M,
    half_bits: usize,
    /// By the bits that the next position adds, from the fewest.
    tables: Vec<Vec<M::Chunk>>,
}

/// A pass over some positions, the first of them even.
struct Pass<'a, M: Metric> {
    search: &'a Search<M>,
    targets: Vec<M::Value>,
    /// Positions from one kept row of costs to the next.
    stride: usize,
    row_len: usize,
    /// Two rows that take turns, and then those that are kept.
    rows: &'a mut [M::Cost],
}

thread_local!(static COSTS: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) });

impl<M: Metric> Search<M> {
    fn bits(&self, position: usize) -> usize {
        (self.half_bits + position % 2) / 2
    }

    fn table(&self, position: usize) -> &[M::Chunk] {
        &self.tables[self.bits(position + 1) - self.bits(0)]
    }

    fn ring(&self, targets: &[f32], states: &mut [u16]) {
        let len = targets.len();
        let lead = (2 * LEAD_BITS / self.half_bits).min(len / 2) & !1;
        self.path(&[&targets[len - lead..], &targets[..lead]].concat(), None, &mut states[..2 * lead]);
        self.path(targets, Some(usize::from(states[lead]) >> self.bits(0)), states);
        // Saturated costs can leave the path open. These are the states that a reader will see.
        let mut state = 0;
        for position in (len - 16..len).chain(0..len) {
            let bits = self.bits(position);
            state = state << bits | states[position] & ((1 << bits) - 1);
            states[position] = state;
        }
    }

    /// The best path that starts and ends at the node `closing`, or anywhere.
    fn path(&self, targets: &[f32], closing: Option<usize>, states: &mut [u16]) {
        let (stride, row_len) =
            ((2 * KEPT_EVERY_BITS / self.half_bits).max(1), (STATES >> self.bits(0)) + SLACK);
        let words = (3 + targets.len() / stride) * row_len * size_of::<M::Cost>() / size_of::<u32>();
        COSTS.with_borrow_mut(|memory| {
            memory.resize(memory.len().max(words), 0);
            let targets = targets.iter().map(|&target| M::value(target)).collect();
            let mut pass =
                Pass { search: self, targets, stride, row_len, rows: bytemuck::cast_slice_mut(memory) };
            let mut node = pass.advance(closing);
            for position in (0..states.len()).rev() {
                let state = pass.best_state(position, node).1;
                (states[position], node) = (state as u16, state >> self.bits(position));
            }
        });
    }
}

impl<M: Metric> Pass<'_, M> {
    /// Where the costs of the nodes before `position` lie.
    fn row(&self, position: usize) -> usize {
        self.row_len
            * if position.is_multiple_of(self.stride) { 2 + position / self.stride } else { position % 2 }
    }

    /// Runs every step, and returns the last node of the best path.
    fn advance(&mut self, closing: Option<usize>) -> usize {
        let (search, first, len) = (self.search, self.row(0), self.targets.len());
        let nodes = |position| STATES >> search.bits(position);
        self.rows[first..][..nodes(0)].fill(if closing.is_some() { M::BARRED } else { M::FREE });
        self.rows[first + closing.unwrap_or(0)] = M::FREE;
        let mut floor = M::FREE;
        for position in 0..len {
            let (from, to) = (self.row(position), self.row(position + 1));
            let rows = [from..from + self.row_len, to..to + nodes(position + 1)];
            let [costs, next] = self.rows.get_disjoint_mut(rows).expect("adjacent positions have other rows");
            let (table, target, bits) =
                (search.table(position), self.targets[position], search.bits(position));
            floor = search.metric.step(Step { table, target, bits, costs, floor, next });
        }
        let last = &self.rows[self.row(len)..][..nodes(len)];
        closing.unwrap_or_else(|| {
            (0..last.len()).fold(0, |best, node| if last[node] < last[best] { node } else { best })
        })
    }

    /// The cost and the state at `position` of the best path to `node`, which follows it.
    fn best_state(&self, position: usize, node: usize) -> (f32, usize) {
        let (bits, dropped_bits) = (self.search.bits(position), self.search.bits(position + 1));
        let chunks =
            &self.search.table(position)[(node / M::CHUNK_LEN) << dropped_bits..][..1 << dropped_bits];
        let kept = position.is_multiple_of(self.stride).then(|| &self.rows[self.row(position)..]);
        let mut best = (f32::INFINITY, node);
        for (high, chunk) in chunks.iter().enumerate() {
            let state = high << (16 - dropped_bits) | node;
            let before = match kept {
                Some(costs) => costs[state >> bits].into(),
                None => self.best_state(position - 1, state >> bits).0,
            };
            let cost = before + M::error(chunk, node % M::CHUNK_LEN, self.targets[position]);
            if cost < best.0 {
                best = (cost, state);
            }
        }
        best
    }
}

#[cfg(test)]
mod tests;
