//! Steps that have been launched and have not landed. On one device each lands at once. Through several,
//! the next ones start meanwhile: further chunks of a prompt, and other replies.
//!
//! A sequence's state runs ahead of its entry while it has rows in flight, so until those land it is neither
//! checkpointed nor ended.

use std::ops::Range;
use std::time::Instant;

use ettin_model::steps_under_way;
use ettin_ops::Batch;

use super::Engine;
use super::job::Running;
use crate::RequestId;
use crate::cache::Cache;
use crate::speculation::Drafts;

/// One sequence's run of a step, as [`Running::rows`] and [`Running::settling`] were at its launch.
pub(super) struct Part {
    pub id: RequestId,
    pub rows: Range<usize>,
    pub settling: usize,
}

pub(super) struct Flight {
    pub batch: Batch,
    pub parts: Vec<Part>,
    pub drafts: Drafts,
    pub reply_rows: usize,
    pub prompt_rows: usize,
    /// Whether any reply was streaming, and whether a prompt's rows were ahead of it.
    pub has_replies: bool,
    pub is_behind_prompt: bool,
    pub started: Instant,
}

impl Flight {
    pub fn new(batch: Batch, lanes: usize) -> Self {
        Self {
            batch,
            parts: Vec::with_capacity(lanes),
            drafts: Drafts::new(lanes),
            reply_rows: 0,
            prompt_rows: 0,
            has_replies: false,
            is_behind_prompt: false,
            started: Instant::now(),
        }
    }
}

impl Running {
    /// Its tokens that have been computed or launched.
    pub(super) fn launched_len(&self, cache: &Cache) -> usize {
        if self.flights > 0 { self.rows.end } else { cache.entry(self.job.id).len }
    }
}

impl Engine {
    /// Starts a step, if there is room for one and anything to put in it. Says whether it did.
    pub(super) fn launch(&mut self) -> bool {
        let (stages, replies) =
            (self.backend.stages(), self.running.iter().filter(|running| self.is_replying(running)).count());
        // A step that waits on a link keeps the devices busy, but would make replies wait behind it.
        let depth = if replies > 0 { stages } else { steps_under_way(stages) };
        if self.flights.len() >= depth || self.running.iter().all(|running| self.pending(running) == 0) {
            return false;
        }
        let [reply_rows, prompt_rows] = self.compose(replies.div_ceil(stages));
        if self.order.is_empty() {
            return false;
        }
        let mut flight = self.grounded.pop().expect("there is one for each step that can be under way");
        flight.parts.clear();
        for &index in &self.order {
            let Running { job, rows, settling, flights, .. } = &mut self.running[index];
            flight.parts.push(Part { id: job.id, rows: rows.clone(), settling: *settling });
            *flights += 1;
        }
        let is_behind_prompt = self.flights.iter().any(|flight| flight.prompt_rows > 0);
        let (has_replies, started) = (replies > 0, self.backend.now());
        self.backend.launch(&self.batch);
        self.exchange(&mut flight);
        self.flights.push_back(Flight {
            reply_rows,
            prompt_rows,
            has_replies,
            is_behind_prompt,
            started,
            ..flight
        });
        true
    }

    /// Swaps the batch and the drafts at hand with a flight's.
    pub(super) fn exchange(&mut self, flight: &mut Flight) {
        std::mem::swap(&mut self.batch, &mut flight.batch);
        self.speculator.exchange(&mut flight.drafts);
    }
}
