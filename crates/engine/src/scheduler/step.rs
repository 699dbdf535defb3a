//! Runs one step, and hands out what it gives.

use std::time::Instant;

use super::flight::Part;
use super::job::{Job, Running};
use super::{Engine, Listener};
use crate::cache::Entry;
use crate::sampler::Sampler;
use crate::speculation::Speculator;
use crate::{Error, Event, Finish, Result};

impl Engine {
    /// Advances the requests by one pass of the model, if there are any.
    pub fn step(&mut self, listener: Listener) {
        if self.make_room() {
            self.admit(listener);
            self.encode(listener);
            while self.launch() {}
        }
        let Some(mut flight) = self.flights.pop_front() else { return };
        self.exchange(&mut flight);
        self.order.clear();
        for part in &flight.parts {
            let index = self.running.partition_point(|running| running.job.id < part.id);
            self.running[index].flights -= 1;
            self.order.push(index);
        }
        self.land(&flight.parts, listener);
        let time = self.backend.now() - flight.started;
        // Waiting behind a prompt is not time that the replies had to themselves.
        if flight.prompt_rows > 0 || !flight.is_behind_prompt {
            self.pace.record(flight.prompt_rows, flight.has_replies, time);
        }
        self.may_admit |= flight.prompt_rows > 0;
        if flight.prompt_rows == 0 && !flight.is_behind_prompt {
            self.speculator.record_step(flight.reply_rows, time);
        }

        // Every lane takes its features first, since ending one may run the model again.
        for (place, part) in flight.parts.iter().enumerate() {
            let index = self.order[place];
            let Running { job, lane, ending, .. } = &self.running[index];
            let (lane, len) = (*lane, self.cache.entry(job.id).len);
            if !matches!(ending, Some(Err(_))) {
                self.follow(index, if part.rows.len() > 1 { 0 } else { Speculator::SLACK });
            }
            self.speculator.features.close(lane, len);
        }
        self.grounded.push(flight);
        for index in (0..self.running.len()).rev() {
            let Running { settled, stops, ending, flights: 0, .. } = &mut self.running[index] else {
                continue;
            };
            let (is_due, mut ending) = (stops.reach(*settled), ending.take());
            if is_due && !matches!(ending, Some(Err(_))) {
                ending = self.checkpoint(index).err().map(Err).or(ending);
            }
            if let Some(ending) = ending {
                self.end(index, ending, listener);
            }
        }
    }

    /// Lands the batch, and gives each sequence its rows.
    fn land(&mut self, parts: &[Part], listener: Listener) {
        let mut logits = match self.backend.land(&self.batch, &mut self.speculator.features.step) {
            Ok(logits) => logits,
            Err(error) => {
                return self
                    .order
                    .iter()
                    .for_each(|&index| self.running[index].ending = Some(Err(error.clone())));
            }
        };
        self.speculator.features.open(&self.batch);
        for (place, (&index, part)) in self.order.iter().zip(parts).enumerate() {
            let (running, drafts) = (&mut self.running[index], self.speculator.drafts(place));
            let entry = self.cache.entry_mut(running.job.id);
            let known = entry.transcript.tokens.len();
            let wanted = if part.rows.end == known { 1 + drafts.len() } else { 0 };
            let own = logits
                .split_off(..wanted * self.limits.vocab_size)
                .expect("there is a row for each wanted one");
            let rows = own.chunks_exact(self.limits.vocab_size);
            if !matches!(running.ending, Some(Err(_))) {
                (entry.len, running.settled) = (part.rows.end, part.settling);
            }
            if running.ending.is_none() {
                running.ending =
                    running.advance(entry, rows, drafts, &mut self.sampler, listener).transpose();
                running.job.drafts += self.speculator.score(place, &entry.transcript.tokens[known..]);
            }
            if !self.limits.uses_slots() {
                running.settled = entry.len;
            }
        }
    }

    pub(super) fn end(&mut self, index: usize, ending: Result<Finish>, listener: Listener) {
        if self.running[index].flights > 0 {
            return self.running[index].ending = Some(ending);
        }
        let id = self.running[index].job.id;
        let result = ending.map(|finish| self.running[index].job.outcome(finish));
        // The reply goes out before its checkpoint is copied.
        if !self.running[index].is_abandoned {
            let _ = listener(id, Event::End(result.clone()));
        }
        let Err(error) = result else { return drop(self.stop(index)) };
        // A failed step may have advanced the lane in some layers, and a NaN may be anywhere.
        self.running.remove(index);
        self.cache.retire(
            self.backend.as_mut(),
            id,
            if let Error::NotFinite = error { 0 } else { usize::MAX },
        );
        self.may_admit = true;
    }
}

impl Running {
    /// Reports its rows of a step. If it has `logits`, it samples from each row in turn for as long as that
    /// gives the draft that the next row was computed from.
    fn advance<'a>(
        &mut self,
        entry: &mut Entry,
        logits: impl Iterator<Item = &'a [f32]>,
        drafts: &[u32],
        sampler: &mut Sampler,
        listener: Listener,
    ) -> Result<Option<Finish>> {
        let job = &mut self.job;
        if job.generated_tokens == 0 {
            let event = Event::Prefill { cached: job.cached_tokens, done: entry.len, total: job.prompt_len };
            if listener(job.id, event).is_break() {
                return Ok(Some(Finish::Cancelled));
            }
        }
        for (row, logits) in logits.enumerate() {
            let finish = job.sample(&mut entry.transcript.tokens, logits, sampler, listener)?;
            if finish.is_some() || drafts.get(row) != entry.transcript.tokens.last() {
                return Ok(finish);
            }
            entry.len += 1;
        }
        Ok(None)
    }
}

impl Job {
    /// Chooses the token that follows `tokens`, and adds it. Says whether that ends the reply.
    fn sample(
        &mut self,
        tokens: &mut Vec<u32>,
        logits: &[f32],
        sampler: &mut Sampler,
        listener: Listener,
    ) -> Result<Option<Finish>> {
        self.prefilled.get_or_insert_with(Instant::now);
        if self.request.max_tokens == 0 {
            return Ok(Some(Finish::Length));
        }
        sampler.load(logits);
        let allowed = self.constraint.as_mut().map_or(Ok(None), |constraint| constraint.allowed());
        sampler.restrict(&self.request.logit_bias, allowed.map_err(Error::Constrained)?)?;
        let token = sampler.choose(&self.request.sampling, self.seed, tokens, self.prompt_len)?;
        self.generated_tokens += 1;
        tokens.push(token);
        if self.request.stop_tokens.contains(&token) {
            return Ok(Some(Finish::Stop));
        }
        self.constraint
            .iter_mut()
            .try_for_each(|constraint| constraint.accept(token))
            .map_err(Error::Constrained)?;
        let log_probs = self.request.log_probs.map(|count| sampler.log_probs(logits, token, count));
        if listener(self.id, Event::Token(token, log_probs)).is_break() {
            return Ok(Some(Finish::Cancelled));
        }
        Ok((self.generated_tokens == self.request.max_tokens).then_some(Finish::Length))
    }
}
