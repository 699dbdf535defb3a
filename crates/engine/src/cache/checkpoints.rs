//! Where checkpoints are taken, and which are worth keeping.

use std::ops::RangeInclusive;

use crate::Landmarks;

/// A checkpoint can cost a step, so it must save this many tokens more than the one before it.
const MIN_GAIN: usize = 8;
/// The same, for one at a place where two prompts were seen to part.
const MIN_BRANCH_GAIN: usize = 64;
/// Shorter prompts get no checkpoints besides their landmarks.
const MIN_SPREAD_LEN: usize = 512;

/// The checkpoints that a prompt still wants, the nearest last. Any length in a range will do.
#[derive(Default)]
pub(crate) struct Stops(Vec<RangeInclusive<usize>>);

impl Stops {
    /// For a prompt of `len` tokens that resumes at `resumed`, though it shares `shared` with another.
    pub fn plan(landmarks: Landmarks, len: usize, [resumed, shared]: [usize; 2], step_rows: usize) -> Self {
        let last = landmarks.reply.min(len - 1);
        let mut stops = Self(Vec::from_iter((last > resumed).then_some(last..=last)));
        for mark in [landmarks.opening, landmarks.turn] {
            if mark >= resumed + MIN_GAIN && mark < last {
                stops.add(mark);
            }
        }
        if shared >= resumed + MIN_BRANCH_GAIN && !stops.has_one_before(shared, MIN_BRANCH_GAIN) {
            stops.add(shared);
        }
        // Edits gather near the end. Two of these may cut a step short, and the others fall between steps.
        for (thirty_seconds, may_cut) in [(24, false), (16, true), (8, false), (4, true), (1, false)] {
            let distance = len * thirty_seconds / 32;
            let range = (len - distance).saturating_sub(distance / 8)..=len - distance;
            let is_worthwhile = len >= MIN_SPREAD_LEN && *range.start() >= resumed + distance / 4;
            if is_worthwhile && (may_cut || distance / 8 >= step_rows) {
                stops.insert(range);
            }
        }
        stops
    }

    fn has_one_before(&self, len: usize, reach: usize) -> bool {
        self.0.iter().any(|stop| *stop.end() <= len && len < stop.start() + reach)
    }

    fn insert(&mut self, stop: RangeInclusive<usize>) {
        self.0.insert(self.0.partition_point(|other| other.end() > stop.end()), stop);
    }

    /// Asks for a checkpoint at `len`, unless one comes just before.
    pub fn add(&mut self, len: usize) {
        if !self.has_one_before(len, MIN_GAIN) {
            self.insert(len..=len);
        }
    }

    /// The length that state must not pass without a checkpoint, and whether that is the last.
    pub fn next(&self) -> Option<(usize, bool)> {
        self.0.last().map(|stop| (*stop.end(), self.0.len() == 1))
    }

    /// Whether a checkpoint at `len` is wanted.
    pub fn is_due(&self, len: usize) -> bool {
        self.0.iter().any(|stop| *stop.start() <= len)
    }

    /// Says whether a checkpoint at `len` is wanted, and forgets those that it stands for.
    pub fn reach(&mut self, len: usize) -> bool {
        let wanted = self.0.len();
        self.0.retain(|stop| *stop.start() > len);
        self.0.len() < wanted
    }
}

/// Whether the next turn is likely to resume at checkpoint `index` of a conversation's `lens`.
pub(crate) fn is_current(lens: &[usize], index: usize, landmarks: Landmarks) -> bool {
    [landmarks.turn, landmarks.reply, usize::MAX].into_iter().any(|len| is_last_within(lens, index, len))
}

pub(crate) fn is_last_within(lens: &[usize], index: usize, len: usize) -> bool {
    lens[index] <= len && lens.get(index + 1).is_none_or(|&next| next > len)
}

/// The tokens that checkpoint `index` of a conversation's `lens` saves, times the chance that it is used.
/// Removing the least each time leaves gaps that widen towards the start.
pub(crate) fn worth(lens: &[usize], index: usize, landmarks: Landmarks) -> f64 {
    /// The chance that a turn changes something in its history.
    const EDITS: f64 = 0.2;
    let (len, before) = (lens[index], index.checked_sub(1).map_or(0, |before| lens[before]));
    let is_opening = len <= landmarks.opening && landmarks.opening < len + MIN_GAIN;
    let chance = match is_opening || is_current(lens, index, landmarks) {
        true => 1.0,
        false => EDITS * (lens[index + 1] - len) as f64 / (lens[lens.len() - 1] - len) as f64,
    };
    (len - before) as f64 * chance
}

/// Removes the checkpoints of least worth until `count` are left. The next turn's go last, and just
/// before them the one for an edit near the end.
pub(crate) fn thin(lens: &mut Vec<usize>, count: usize, landmarks: Landmarks) {
    while lens.len() > count {
        let serves_edit = |index| is_last_within(lens, index, lens[lens.len() - 1] * 15 / 16);
        let rank = |index| {
            (is_current(lens, index, landmarks), serves_edit(index), worth(lens, index, landmarks) as u64)
        };
        let least = (0..lens.len()).min_by_key(|&index| rank(index)).expect("there are some");
        lens.remove(least);
    }
}
