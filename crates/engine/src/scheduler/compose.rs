//! Chooses the rows of a step.

use std::time::Duration;

use ettin_ops::{Batch, PAGE_TOKENS, Past, SPARE_TOKENS};

use super::Engine;
use super::job::Running;
use crate::cache::Entry;
use crate::speculation::Reply;

/// While replies stream, a step with prompt rows aims to take this long.
const MIXED_STEP: Duration = Duration::from_secs(1);
/// It still takes this many: with fewer, the prompt would be bound by reading weights.
const MIN_CHUNK_ROWS: usize = 256;

/// Shares time between prompts and replies. It changes no result.
#[derive(Default)]
pub(super) struct Pace {
    /// Prompt rows that took about [`MIXED_STEP`], or 0 if none were timed.
    chunk_rows: usize,
    /// Time that replies have to themselves, for having waited through a long step.
    owed: Duration,
    /// Time that steps have to themselves, for having waited while an image was encoded.
    owed_by_images: Duration,
}

impl Pace {
    pub fn record(&mut self, prompt_rows: usize, has_replies: bool, time: Duration) {
        if prompt_rows >= MIN_CHUNK_ROWS {
            self.chunk_rows = (prompt_rows as f64 * MIXED_STEP.div_duration_f64(time)) as usize;
        }
        self.owed_by_images = self.owed_by_images.saturating_sub(time);
        self.owed = match prompt_rows {
            0 => self.owed.saturating_sub(time),
            _ if has_replies => time.saturating_sub(MIXED_STEP / 2) / 2,
            _ => Duration::ZERO,
        };
    }

    pub fn record_encoding(&mut self, time: Duration) {
        self.owed_by_images = time / 4;
    }

    pub fn lets_encode(&self) -> bool {
        self.owed_by_images.is_zero()
    }

    fn prompt_rows_beside_replies(&self) -> usize {
        if self.owed.is_zero() { self.chunk_rows.max(MIN_CHUNK_ROWS) } else { 0 }
    }
}

impl Engine {
    /// The tokens of a running sequence that can be computed now.
    pub(super) fn pending(&self, running: &Running) -> usize {
        let awaits_checkpoint = running.flights > 0 && running.stops.is_due(running.settling);
        if awaits_checkpoint || running.ending.is_some() {
            return 0;
        }
        self.readable_len(running) - running.launched_len(&self.cache)
    }

    /// Whether all that a sequence lacks is the token that it last chose.
    pub(super) fn is_replying(&self, running: &Running) -> bool {
        let entry = self.cache.entry(running.job.id);
        running.job.generated_tokens > 0 && entry.len + 1 == entry.transcript.tokens.len()
    }

    /// Fills the batch: first up to `most_replies`, then the prompts. Returns the number of each kind of row.
    pub(super) fn compose(&mut self, most_replies: usize) -> [usize; 2] {
        let mut order = std::mem::take(&mut self.order);
        order.clear();
        let is_ready = |running: &Running| self.is_replying(running) && running.flights == 0;
        order.extend(
            (0..self.running.len()).filter(|&index| is_ready(&self.running[index])).take(most_replies),
        );
        let replies = order.len();
        let is_reading = |running: &Running| !self.is_replying(running) && self.pending(running) > 0;
        order.extend((0..self.running.len()).filter(|&index| is_reading(&self.running[index])));
        // A turn's few new tokens overtake a long prompt, which is sure of a quarter of the rows if it came first.
        let earliest = order.get(replies).copied();
        order[replies..].sort_unstable_by_key(|&index| (self.pending(&self.running[index]), index));

        let jobs = order[replies..].iter().map(|&index| &self.running[index].job);
        let unread_len = jobs.map(|job| job.prompt_len - job.cached_tokens).sum();
        let limit = if most_replies > 0 { self.pace.prompt_rows_beside_replies() } else { usize::MAX };
        let limit = limit.min(self.limits.chunk_rows(unread_len, self.backend.stages()));
        // Beside a prompt's rows a step is bound by arithmetic, and drafts would not pay.
        self.draft(if limit == 0 || replies == order.len() { &order[..replies] } else { &[] });
        self.batch.clear();
        order[..replies].iter().enumerate().for_each(|(place, &index)| self.push_run(index, 1, place));
        let reply_rows = self.batch.rows().len();
        let end = self.limits.step_rows.min(reply_rows.saturating_add(limit));
        let mut reserved = earliest
            .map_or(0, |index| self.pending(&self.running[index]).min((end - reply_rows).div_ceil(4)));
        let mut place = 0;
        order.retain(|&index| {
            place += 1;
            if place <= replies {
                return true;
            }
            if Some(index) == earliest {
                reserved = 0;
            }
            let rows = end - self.batch.rows().len() - reserved;
            if rows > 0 {
                self.push_run(index, rows, place - 1);
            }
            rows > 0
        });
        self.order = order;
        [reply_rows, self.batch.rows().len() - reply_rows]
    }

    fn draft(&mut self, replying: &[usize]) {
        self.replies.clear();
        self.replies.extend(replying.iter().map(|&index| {
            let Running { job, lane, stops, .. } = &self.running[index];
            let room =
                if stops.next().is_some() { 0 } else { job.request.max_tokens - job.generated_tokens - 1 };
            Reply {
                id: job.id,
                lane: *lane,
                sampling: job.request.sampling,
                seed: job.seed,
                prompt_len: job.prompt_len,
                room,
            }
        }));
        self.speculator.draft(self.backend.as_mut(), &mut self.cache, &mut self.sampler, &self.replies);
    }

    /// Adds up to `most` rows of a sequence, as run `place` of the batch, and its drafts. The rows are of one
    /// phase, and stop where it wants a checkpoint.
    fn push_run(&mut self, index: usize, most: usize, place: usize) {
        let (start, readable_len) =
            (self.running[index].launched_len(&self.cache), self.readable_len(&self.running[index]));
        let running = &mut self.running[index];
        let entry = self.cache.entry(running.job.id);
        let tokens = &entry.transcript.tokens;
        let settled = if running.flights > 0 { running.settling } else { running.settled };
        let (_, phase_end) = entry.transcript.phase_at(start);
        let mut end = readable_len.min(phase_end).min(start + most);
        running.settling = end;
        if let Some((stop, is_last)) = running.stops.next().filter(|&(stop, _)| stop < end) {
            running.settling = stop;
            // The rows past the last checkpoint can wait in the log, which spares them a step of their own.
            if !(is_last && end == tokens.len() && end - stop <= SPARE_TOKENS) {
                end = stop;
            }
        }
        running.rows = start..end;
        running.push(&mut self.batch, entry, settled, self.speculator.drafts(place), end == tokens.len());
        self.encoder.fill(&mut self.batch, &running.job.request.images);
    }
}

impl Running {
    /// Adds its rows to a batch, from the state of `settled` tokens, and then `drafts`. If it `samples`, the last
    /// row and the drafts are wanted.
    pub(super) fn push(
        &self,
        batch: &mut Batch,
        entry: &Entry,
        settled: usize,
        drafts: &[u32],
        samples: bool,
    ) {
        let (tokens, start, end) = (&entry.transcript.tokens, self.rows.start, self.rows.end);
        let pages = &entry.pages[..(end + drafts.len()).div_ceil(PAGE_TOKENS)];
        let rows = tokens[start..end].iter().chain(drafts).zip(start..);
        batch.push_run(
            entry.transcript.phase_at(start).0,
            Past { len: start, slot: self.lane, pages, tokens: &tokens[..start] },
            rows.map(|(&token, at)| entry.layout.row(token, at, samples && at + 1 >= end)),
        );
        batch.settle(settled..self.settling);
    }
}
