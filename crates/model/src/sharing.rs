//! Divides a budget between the longest context and many conversations.

use ettin_ops::{PAGE_TOKENS, SPARE_TOKENS, Unit};

use crate::budget::{Search, USEFUL_CONTEXT_LEN, most};
use crate::{Fit, ModelSpec, Options, Result, TensorBytes};

/// Running sequences and checkpoints, from the most to the fewest.
const LADDER: [(usize, usize); 8] = [(16, 32), (8, 32), (8, 16), (4, 16), (4, 8), (2, 4), (1, 2), (1, 1)];
/// Pages beyond one context, by default: this many more contexts, and at most this size.
const SPARE_CONTEXTS: usize = 3;
const SPARE_BYTES: usize = 8 << 30;

/// What a user chooses about serving many conversations. `None` is decided by the budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sharing {
    /// Requests that run at once.
    pub sequences: Option<usize>,
    /// Places in conversations to which rings and recurrent state can go back.
    pub checkpoints: Option<usize>,
    /// The most memory for pages beyond one full context.
    pub spare_bytes: Option<usize>,
}

impl Sharing {
    /// One conversation, as in a terminal.
    pub const ALONE: Self = Self { sequences: Some(1), checkpoints: Some(3), spare_bytes: Some(0) };

    /// As [`fit`], and decides what is left open here too. Sequences and checkpoints take up to a third of
    /// what a short context leaves, or all that a given one does. Then comes the context, then spare pages.
    pub fn fit(
        &self,
        spec: &ModelSpec,
        tensors: TensorBytes,
        options: &Options,
        budget_bytes: usize,
    ) -> Result<Fit> {
        self.search(&Search { spec, tensors, budget_bytes, split: None }, options)
    }

    pub(crate) fn search(&self, search: &Search, options: &Options) -> Result<Fit> {
        let &Search { spec, budget_bytes, .. } = search;
        let rung = |(sequences, snapshots): (usize, usize)| {
            let (sequences, snapshots) =
                (self.sequences.unwrap_or(sequences), self.checkpoints.unwrap_or(snapshots));
            Options { sequences, snapshots, logs: true, wanted_rows: sequences + SPARE_TOKENS, ..*options }
        };
        let least_len = options.context_len.unwrap_or(spec.context_len.min(USEFUL_CONTEXT_LEN));
        let short = |options| search.needed_bytes(&Options { context_len: Some(least_len), ..options });
        let mut chosen = rung(LADDER[LADDER.len() - 1]);
        let least_bytes = short(chosen)?;
        let share =
            budget_bytes.saturating_sub(least_bytes) / if options.context_len.is_some() { 1 } else { 3 };
        for candidate in LADDER.map(rung) {
            if short(candidate)? - least_bytes <= share {
                chosen = candidate;
                break;
            }
        }

        let options = match search.fit(&chosen)? {
            Fit::Within(options) => options,
            over => return Ok(over),
        };
        let plan = search.plan(&options)?;
        let spare_bytes = self.spare_bytes.unwrap_or(SPARE_BYTES);
        let most_pages =
            if self.spare_bytes.is_some() { 1 << 24 } else { SPARE_CONTEXTS * plan.capacity.pages };
        let pages = spare_bytes.checked_div(plan.unit_bytes(Unit::Page(0))).unwrap_or(0).min(most_pages);
        let with = |pages: usize| Options { spare_len: pages * PAGE_TOKENS, ..options };
        Ok(Fit::Within(with(most(pages, |pages| search.fits(&with(pages)))?)))
    }
}
