//! Follows changes to single layers through the rest of the model, and measures each at the logits.

use rayon::prelude::*;

use super::observer::jitter;
use super::{Block, Hidden};
use crate::{Error, Result};

/// Each probe costs a pass over so many texts of so many tokens.
const TEXTS: usize = 4;
const TEXT_LEN: usize = 128;

/// Any change reshuffles the rounding of later layers. One this small does nothing else, and so measures that.
const FAINT: f32 = 1e-3;

/// What is left of a divergence that is no more than rounding's.
const LEAST_SHARE: f64 = 0.05;

struct Probe {
    /// `None` for the faint change.
    name: Option<String>,
    /// Its layer's faint change, among the probes.
    faint: Option<usize>,
    hidden: Hidden,
    divergence: f64,
}

pub struct Probes {
    texts: Vec<Vec<u32>>,
    /// The unchanged model, before the current layer and after it.
    before: Hidden,
    after: Hidden,
    logits_width: Option<usize>,
    faint: Option<usize>,
    probes: Vec<Probe>,
}

impl Probes {
    /// The most rows that a probe holds.
    pub const TOKENS: usize = TEXTS * TEXT_LEN;

    /// On a few of `texts`.
    pub fn new(texts: &[Vec<u32>]) -> Self {
        // An odd step, since sampled texts are of two kinds in turn.
        let chosen = texts.iter().step_by((texts.len() / TEXTS).saturating_sub(1) | 1).take(TEXTS);
        let texts = chosen.map(|text| text[..text.len().min(TEXT_LEN)].to_vec()).collect();
        Self {
            texts,
            before: Hidden::default(),
            after: Hidden::default(),
            logits_width: None,
            faint: None,
            probes: Vec::new(),
        }
    }

    pub fn texts(&self) -> &[Vec<u32>] {
        &self.texts
    }

    /// Takes the unchanged model and every probe through the next layer.
    pub fn advance(&mut self, block: &mut Block) -> Result<()> {
        self.before = std::mem::take(&mut self.after);
        (self.after, self.logits_width) = (block.run(&self.texts, &self.before)?, block.logits_width());
        for index in 0..self.probes.len() {
            let after = block.run(&self.texts, &self.probes[index].hidden)?;
            (self.probes[index].hidden, self.probes[index].divergence) = self.land(after);
        }
        self.faint = self.logits_width.is_none().then(|| {
            let (mut hidden, mut rng) = (self.after.clone(), fastrand::Rng::with_seed(0));
            hidden.0.iter_mut().flatten().for_each(|value| *value *= 1.0 + FAINT * jitter(&mut rng));
            self.probes.push(Probe { name: None, faint: None, hidden, divergence: 0.0 });
            self.probes.len() - 1
        });
        Ok(())
    }

    /// Starts a probe from what `changed` makes of the current layer's input.
    pub fn launch(
        &mut self,
        name: &str,
        changed: impl FnOnce(&[Vec<u32>], &Hidden) -> Result<Hidden>,
    ) -> Result<()> {
        let (hidden, divergence) = self.land(changed(&self.texts, &self.before)?);
        self.probes.push(Probe { name: Some(name.to_owned()), faint: self.faint, hidden, divergence });
        Ok(())
    }

    /// Logits are large, so they give way to their divergence at once.
    fn land(&self, hidden: Hidden) -> (Hidden, f64) {
        let Some(width) = self.logits_width else { return (hidden, 0.0) };
        let texts = self.after.0.par_iter().zip(&hidden.0);
        let rows = texts.flat_map(|(base, own)| base.par_chunks(width).zip(own.par_chunks(width)));
        let divergences: Vec<_> = rows.map(|(base, own)| divergence(base, own)).collect();
        (Hidden::default(), divergences.iter().sum::<f64>() / divergences.len() as f64)
    }

    /// After the last layer, each probe's mean KL divergence.
    pub fn divergences(&self) -> impl Iterator<Item = Result<(String, f64)>> {
        self.probes.iter().filter_map(|Probe { name, faint, divergence, .. }| {
            let (name, rounding) = (name.clone()?, faint.map_or(0.0, |faint| self.probes[faint].divergence));
            let own = (divergence - rounding).max(divergence * LEAST_SHARE).max(f64::MIN_POSITIVE);
            let cause = "the model's logits are not finite; its files are corrupt, so download them again";
            Some(if divergence.is_finite() { Ok((name, own)) } else { Err(Error::Refused(cause.to_owned())) })
        })
    }
}

fn divergence(base: &[f32], own: &[f32]) -> f64 {
    /// Tokens so far below the likeliest add nothing.
    const RANGE: f32 = 20.0;
    let [base_top, own_top] = [base, own].map(|logits| logits.iter().copied().fold(f32::MIN, f32::max));
    let (mut base_sum, mut own_sum, mut weighted) = (0.0, 0.0, 0.0);
    for (base, own) in base.iter().zip(own).map(|(base, own)| (base - base_top, own - own_top)) {
        if base < -RANGE && own < -RANGE {
            continue;
        }
        let share = f64::from(base.exp());
        (base_sum, own_sum) = (base_sum + share, own_sum + f64::from(own.exp()));
        weighted += share * f64::from(base - own);
    }
    weighted / base_sum + (own_sum / base_sum).ln()
}

#[cfg(test)]
mod tests {
    #[test]
    fn divergence_is_that_of_the_two_distributions() {
        let [base, own] =
            [[0.5f32, 0.25, 0.25, 1e-12], [0.125, 0.75, 0.125, 1e-12]].map(|shares| shares.map(f32::ln));
        let expected = 0.5 * 4f64.ln() - 0.25 * 3f64.ln() + 0.25 * 2f64.ln();
        assert!((super::divergence(&base, &own.map(|logit| logit + 7.0)) - expected).abs() < 1e-6);
    }
}
