//! Moves requests into lanes, and out of them.

use std::time::Instant;

use ettin_ops::{PAGE_TOKENS, Phase};

use super::job::{Job, Running, Waiting};
use super::{Engine, Listener};
use crate::cache::{Hit, Query, Stops};
use crate::{Event, Result};

/// A request waits for another that is about to read this many more tokens of its prompt.
const MIN_AWAITED_LEN: usize = 16;

impl Engine {
    /// Starts waiting requests in order, until one lacks a lane or pages.
    pub(super) fn admit(&mut self, listener: Listener) {
        let lanes = self.limits.lanes.min(self.limits.wanted_rows);
        let mut place = 0;
        while self.may_admit && self.running.len() < lanes && place < self.waiting.len() {
            if !self.limits.uses_slots() {
                // The request may share any of their pages, and the drafters' part of them.
                (0..self.running.len()).for_each(|index| self.follow(index, 0));
            }
            let Waiting { job, transcript } = &self.waiting[place];
            let query = Query { transcript, is_exact: job.started.is_some() };
            let hit =
                if job.request.reuses || query.is_exact { self.cache.find(query) } else { Hit::default() };
            if let Some((index, len)) = self.reader_of(query, hit.len).filter(|_| job.request.reuses) {
                if self.limits.uses_slots() && len > self.running[index].launched_len(&self.cache) {
                    self.running[index].stops.add(len);
                }
                place += 1;
                continue;
            }
            // A page for each reply to grow into, or it would soon push this request out again.
            let needed = self.cache.pages_needed(&hit, transcript.tokens.len()) + self.running.len();
            if needed > self.cache.available_pages() {
                break;
            }
            let waiting = self.waiting.remove(place).expect("it was there");
            self.start(waiting, hit, place, listener);
        }
        self.may_admit = false;
    }

    /// The running sequence that will soon have read the most of `query` past `held` tokens, and how far.
    fn reader_of(&self, query: Query, held: usize) -> Option<(usize, usize)> {
        let can_share = !self.limits.uses_slots() || self.limits.checkpoints > 0;
        let shares = self.running.iter().enumerate().filter_map(|(index, running)| {
            let entry = self.cache.entry(running.job.id);
            let len = query.shared_len(&entry.transcript).min(running.job.prompt_len);
            (can_share && len > entry.len && len >= held + MIN_AWAITED_LEN).then_some((index, len))
        });
        shares.max_by_key(|&(_, len)| len)
    }

    /// If a saved conversation turns out to be damaged, the request goes back to its `place`.
    fn start(
        &mut self,
        Waiting { mut job, transcript }: Waiting,
        hit: Hit,
        place: usize,
        listener: Listener,
    ) {
        let is_free = |lane: &usize| self.running.iter().all(|running| running.lane != *lane);
        let (lane, started) = ((0..).find(is_free).expect("lanes are numbered without end"), Instant::now());
        let (len, shared_len, landmarks) = (hit.len, hit.shared_len, job.request.landmarks);
        let mut own = transcript.clone();
        own.tokens.reserve_exact(job.request.max_tokens - job.generated_tokens);
        self.speculator.start(lane, len, transcript.tokens.len());
        let carry = self.speculator.features.carry(lane, len);
        match self.cache.start(self.backend.as_mut(), (job.id, lane), own, landmarks, hit, carry) {
            Ok(reached) if reached == len => {}
            failed => {
                self.cache.retire(self.backend.as_mut(), job.id, 0);
                return match failed {
                    Ok(_) => self.waiting.insert(place, Waiting { job, transcript }),
                    Err(error) => _ = listener(job.id, Event::End(Err(error))),
                };
            }
        }
        self.cache.entry_mut(job.id).layout = job.layout.clone();
        if job.started.is_none() {
            (job.started, job.cached_tokens) = (Some(started), len);
        }
        let stops = match self.limits.checkpoints {
            0 => Stops::default(),
            _ => Stops::plan(landmarks, job.prompt_len, [len, shared_len], self.limits.step_rows),
        };
        let index = self.running.partition_point(|running| running.job.id < job.id);
        self.running.insert(
            index,
            Running {
                job,
                lane,
                settled: len,
                stops,
                rows: 0..0,
                settling: len,
                flights: 0,
                ending: None,
                is_abandoned: false,
            },
        );
    }

    /// Frees a sequence's lane, and leaves its state in the cache.
    pub(super) fn stop(&mut self, index: usize) -> Job {
        // A checkpoint that fails costs only a miss, and the next step reports the cause.
        let _ = self.settle(index).and_then(|()| self.checkpoint(index));
        let job = self.running.remove(index).job;
        self.cache.retire(self.backend.as_mut(), job.id, usize::MAX);
        self.may_admit = true;
        job
    }

    /// Brings the drafters that lag by more than `slack` up to a sequence's settled tokens.
    pub(super) fn follow(&mut self, index: usize, slack: usize) {
        let Running { ref job, lane, settled, .. } = self.running[index];
        self.speculator.follow(self.backend.as_mut(), self.cache.entry(job.id), lane, settled, slack);
    }

    pub(super) fn checkpoint(&mut self, index: usize) -> Result<()> {
        self.follow(index, 0);
        let Running { ref job, lane, settled, .. } = self.running[index];
        self.cache.checkpoint(
            self.backend.as_mut(),
            (job.id, lane),
            settled,
            self.speculator.features.carry(lane, settled),
        )
    }

    /// Moves accepted drafts from a lane's log into its state, by computing the last one again. The next
    /// turn then resumes where it would have without drafts.
    fn settle(&mut self, index: usize) -> Result<()> {
        let running = &mut self.running[index];
        let entry = self.cache.entry(running.job.id);
        if running.settled < entry.len
            && self.limits.checkpoints > 0
            && entry.transcript.phase_at(entry.len - 1).0 == Phase::Decode
        {
            self.batch.clear();
            running.rows = entry.len - 1..entry.len;
            running.settling = entry.len;
            running.push(&mut self.batch, entry, running.settled, &[], false);
            self.backend.forward(&self.batch, &mut self.speculator.features.step)?;
            running.settled = entry.len;
        }
        Ok(())
    }

    /// Gives every running sequence a page for its next token. If there is none, the latest requests go back
    /// to the queue; the first always fits, since the pool holds a whole context. Says whether that is done, which
    /// it is not while a request that must go has rows in flight.
    pub(super) fn make_room(&mut self) -> bool {
        let mut index = 0;
        while let Some(running) = self.running.get(index) {
            let (id, entry) = (running.job.id, self.cache.entry(running.job.id));
            let len = entry.transcript.tokens.len();
            if len <= entry.pages.len() * PAGE_TOKENS || self.cache.grow(self.backend.as_mut(), id, len) {
                index += 1;
                continue;
            }
            let latest = self.running.len() - 1;
            if self.running[latest].flights > 0 {
                return false;
            }
            let transcript = self.cache.entry(self.running[latest].job.id).transcript.clone();
            let job = self.stop(latest);
            // The cache must not file its next run under a name that is taken.
            self.requests += 1;
            self.cache.rename(job.id, crate::RequestId(self.requests));
            let place = self.waiting.partition_point(|waiting| waiting.job.id < job.id);
            self.waiting.insert(place, Waiting { job, transcript });
            self.preemptions += 1;
        }
        true
    }
}
