//! A step's drafts, from when they are made until the model has checked them.

use super::controller::Offer;
use super::{Acceptance, Speculator};

/// Those of a step that is set aside while others are composed.
pub(crate) struct Drafts {
    offers: Vec<Offer>,
    drafter: Option<usize>,
}

impl Drafts {
    pub fn new(lanes: usize) -> Self {
        Self { offers: Vec::with_capacity(lanes), drafter: None }
    }
}

impl Speculator {
    /// Swaps the drafts at hand with others.
    pub fn exchange(&mut self, other: &mut Drafts) {
        std::mem::swap(&mut self.offers, &mut other.offers);
        std::mem::swap(&mut self.drafter, &mut other.drafter);
    }

    /// The drafts that the model is to check for reply `index` of the step.
    pub fn drafts(&self, index: usize) -> &[u32] {
        self.offers.get(index).map_or(&[], |offer| &offer.chosen.tokens[..offer.checked])
    }

    /// Learns from the tokens that the model chose for reply `index`, and returns how its drafts fared.
    pub fn score(&mut self, index: usize, chosen: &[u32]) -> Acceptance {
        let Some(offer) = self.offers.get(index) else { return Acceptance::default() };
        offer.ngram.score(chosen, &mut self.controller.ngram_odds);
        self.drafter
            .iter()
            .for_each(|&drafter| offer.drafted.score(chosen, &mut self.controller.records[drafter].odds));
        let drafts = &offer.chosen.tokens[..offer.checked];
        let own = Acceptance {
            drafted: drafts.len(),
            accepted: drafts.iter().zip(chosen).take_while(|(a, b)| a == b).count(),
        };
        let is_ngram = offer.ngram.tokens[..offer.ngram.len].starts_with(drafts);
        self.tallies[self.drafter.filter(|_| !is_ngram).unwrap_or(self.drafters.len())] += own;
        own
    }
}
