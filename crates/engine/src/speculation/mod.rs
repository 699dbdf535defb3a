//! Speculative decoding. The model samples each position as it would without drafts, and a draft is
//! accepted only if it is that very token, so drafts change the speed and nothing else.

mod controller;
mod costs;
mod drafts;
mod features;
mod ngrams;
mod odds;
mod passes;

use std::time::Duration;

use controller::{Controller, Offer};
pub(crate) use drafts::Drafts;
use ettin_model::{DraftKind, DrafterInfo};
use ettin_ops::{Batch, FIRST_IMAGE_ID, PAGE_TOKENS, SPARE_TOKENS};
use features::Features;
use ngrams::{Match, Ngrams};
use odds::class_of_match;

use crate::cache::Cache;
use crate::sampler::Sampler;
use crate::{Backend, Limits, RequestId, Sampling};

/// The most drafts that a step checks for one reply.
pub const MAX_DRAFT_LEN: usize = SPARE_TOKENS - 1;

/// Bounds on drafting. The default is none at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Speculation {
    /// The most drafts in a step from a drafter on the device.
    pub max_len: usize,
    /// The most from n-grams.
    pub max_ngram_len: usize,
    /// An n-gram is used only if at least this many tokens followed it.
    pub min_ngram_len: usize,
    /// Drafts and checks as many as are allowed, with the first drafter, instead of choosing.
    pub is_fixed: bool,
}

impl Speculation {
    /// The controller chooses freely.
    pub const FREE: Self =
        Self { max_len: MAX_DRAFT_LEN, max_ngram_len: MAX_DRAFT_LEN, min_ngram_len: 0, is_fixed: false };
}

/// How drafts fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Acceptance {
    /// Tokens that the model checked.
    pub drafted: usize,
    /// Those that it chose too.
    pub accepted: usize,
}

/// A sequence that lacks only its last token.
pub(crate) struct Reply {
    pub id: RequestId,
    pub lane: usize,
    pub sampling: Sampling,
    pub seed: u64,
    pub prompt_len: usize,
    /// The most drafts that it could use.
    pub room: usize,
}

struct Lane {
    /// For each drafter, the tokens that its state stands for.
    fed: Vec<usize>,
    ngrams: Ngrams,
}

pub(crate) struct Speculator {
    pub settings: Speculation,
    limits: Limits,
    drafters: Vec<DrafterInfo>,
    controller: Controller,
    lanes: Vec<Lane>,
    pub features: Features,
    /// One for each reply of the step under way, and the drafter that ran for them.
    offers: Vec<Offer>,
    drafter: Option<usize>,
    /// For each drafter, and then for n-grams.
    tallies: Vec<Acceptance>,
    batch: Batch,
    order: Vec<usize>,
    pub warnings: Vec<String>,
}

impl Speculator {
    pub fn new(limits: Limits, drafters: Vec<DrafterInfo>) -> Self {
        let strides = drafters
            .iter()
            .map(|drafter| if let DraftKind::Block(rows) = drafter.kind { rows - 1 } else { 1 });
        Self {
            settings: Speculation::default(),
            limits,
            controller: Controller::new(strides, limits.wanted_rows, limits.step_rows),
            lanes: (0..limits.lanes)
                .map(|_| Lane { fed: vec![0; drafters.len()], ngrams: Ngrams::default() })
                .collect(),
            features: Features::new(limits.feature_width, limits.lanes),
            offers: Vec::with_capacity(limits.lanes),
            drafter: None,
            tallies: vec![Acceptance::default(); drafters.len() + 1],
            batch: Batch::with_capacity(
                limits.step_rows,
                limits.lanes * limits.context_len.div_ceil(PAGE_TOKENS),
            ),
            order: Vec::with_capacity(limits.lanes),
            drafters,
            warnings: Vec::new(),
        }
    }

    pub fn tallies(&self) -> impl Iterator<Item = (&'static str, Acceptance)> {
        self.drafters.iter().map(|drafter| drafter.name).chain(["ngram"]).zip(self.tallies.iter().copied())
    }

    /// Starts a lane on a sequence of `total_len` tokens, of which `len` have state.
    pub fn start(&mut self, lane: usize, len: usize, total_len: usize) {
        self.lanes[lane].fed.fill(len);
        self.lanes[lane].ngrams.reset(total_len);
    }

    /// Makes the drafts of a step in which only `replies` have rows, or forgets the last ones if there are none.
    pub fn draft(
        &mut self,
        backend: &mut dyn Backend,
        cache: &mut Cache,
        sampler: &mut Sampler,
        replies: &[Reply],
    ) {
        let (settings, started) = (self.settings, backend.now());
        let spare_rows = self.limits.wanted_rows.saturating_sub(replies.len());
        self.offers.clear();
        for reply in replies {
            let offer = self.offer(backend, cache, reply, reply.room.min(spare_rows).min(MAX_DRAFT_LEN));
            self.offers.push(offer);
        }
        let picked = match settings.is_fixed {
            _ if self.offers.iter().all(|offer| offer.room == 0) => None,
            true => self
                .controller
                .records
                .iter()
                .position(|record| !record.has_failed)
                .map(|drafter| (drafter, false)),
            false => self.controller.pick(&self.offers),
        };
        self.drafter = picked.map(|(drafter, _)| drafter);
        if let Some((drafter, is_probe)) = picked {
            self.run_drafter((backend, cache, sampler), replies, drafter, is_probe);
        }

        self.offers.iter_mut().for_each(|offer| offer.chosen = offer.drafted.or(offer.ngram));
        if settings.is_fixed {
            let mut left = spare_rows;
            for offer in &mut self.offers {
                offer.checked = offer.chosen.len.min(left);
                left -= offer.checked;
            }
        } else if self.offers.iter().any(|offer| offer.chosen.len > 0) {
            self.controller.cut(&mut self.offers, (backend.now() - started).as_secs_f64());
        }
    }

    /// Finds pages for up to `room` drafts, and those that an n-gram gives.
    fn offer(&mut self, backend: &mut dyn Backend, cache: &mut Cache, reply: &Reply, room: usize) -> Offer {
        let Speculation { max_len, max_ngram_len, min_ngram_len, .. } = self.settings;
        let (max_len, len) = (if self.drafters.is_empty() { 0 } else { max_len }, cache.entry(reply.id).len);
        if room == 0 || max_len + max_ngram_len == 0 {
            return Offer::default();
        }
        cache.grow(backend, reply.id, self.limits.context_len.min(len + SPARE_TOKENS));
        let entry = cache.entry(reply.id);
        let (tokens, room) = (&entry.transcript.tokens, room.min(entry.pages.len() * PAGE_TOKENS - len - 1));
        let mut offer = Offer { room: room.min(max_len), ..Offer::default() };
        let found = (max_ngram_len > 0).then(|| self.lanes[reply.lane].ngrams.find(tokens)).flatten();
        if let Some(Match { start, len }) = found.filter(|found| tokens.len() - found.start >= min_ngram_len)
        {
            // What follows may run into the drafts themselves, as when a line repeats.
            let following = tokens[start..].iter().cycle().take_while(|&&token| token < FIRST_IMAGE_ID);
            for (&token, matched) in following.zip(len..).take(room.min(max_ngram_len)) {
                offer.ngram.push(token, class_of_match(matched), &self.controller.ngram_odds);
            }
        }
        offer
    }

    /// On a probe it goes one pass deeper than seems worth it.
    fn run_drafter(
        &mut self,
        (backend, cache, sampler): (&mut dyn Backend, &mut Cache, &mut Sampler),
        replies: &[Reply],
        drafter: usize,
        mut is_probe: bool,
    ) {
        let room = self.offers.iter().map(|offer| offer.room).max().unwrap_or(0);
        for depth in 0..if let DraftKind::Block(_) = self.drafters[drafter].kind { 1 } else { room } {
            let is_worth_it =
                self.settings.is_fixed || self.controller.goes_deeper(&self.offers, drafter, depth);
            if self.controller.records[drafter].has_failed || !(is_worth_it || std::mem::take(&mut is_probe))
            {
                break;
            }
            let started = backend.now();
            let result = self.pass((backend, cache, sampler), replies, (drafter, depth));
            self.note(drafter, result);
            self.controller.record_pass(
                drafter,
                depth,
                replies.len(),
                (backend.now() - started).as_secs_f64(),
            );
        }
        for reply in replies {
            let entry = cache.entry_mut(reply.id);
            entry.transcript.tokens.truncate(entry.len + 1);
        }
    }

    /// Times a step in which only replies had rows.
    pub fn record_step(&mut self, rows: usize, time: Duration) {
        self.controller.record_step(rows, time.as_secs_f64());
    }
}

impl std::ops::AddAssign for Acceptance {
    fn add_assign(&mut self, other: Self) {
        (self.drafted, self.accepted) = (self.drafted + other.drafted, self.accepted + other.accepted);
    }
}
