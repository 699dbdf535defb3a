//! One position's logits: their probabilities, their stored form, and how they differ from the base's.
//!
//! A stored row is an f32 `step`, an f32 `floor`, and a u16 code for each token, padded to an even number.
//! A token's log-probability is `floor + step * code`.

use crate::vector::{self, BLOCK_LEN};
use crate::{Error, Result};

/// How far below the top, in nats, the codes reach. Base probabilities under `e` to the minus this are left
/// out of the divergence.
const REACH: f32 = 16.0;
const PREFIX_BYTES: usize = 8;

/// What was measured at one position.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    /// Minus the log-probability of the text's next token.
    pub loss: f32,
    /// The same for the base.
    pub base_loss: f32,
    /// Whether the stored row does not reach down to that token, so that `base_loss` is too low.
    pub is_floored: bool,
    /// The KL divergence from the base, in nats.
    pub divergence: f32,
    /// Whether both have the same likeliest token.
    pub same_top: bool,
}

pub fn stored_bytes(vocab_size: usize) -> usize {
    PREFIX_BYTES + vocab_size.next_multiple_of(2) * size_of::<u16>()
}

/// A row of logits, with what turns them into log-probabilities.
pub struct Softmax<'a> {
    logits: &'a [f32],
    top: f32,
    /// From the top down to the lowest logit, or [`REACH`] if that is less.
    span: f32,
    log_sum: f32,
}

impl<'a> Softmax<'a> {
    pub fn new(logits: &'a [f32]) -> Result<Self> {
        let ((least, top), mut terms, mut sum) = (vector::extremes(logits), [0.0; BLOCK_LEN], 0.0);
        for block in logits.chunks(BLOCK_LEN) {
            terms.iter_mut().zip(block).for_each(|(term, logit)| *term = vector::exp(logit - top));
            sum += vector::sum(&terms[..block.len()]);
        }
        if !(sum.is_finite() && (top - least).is_finite()) {
            return Err(Error::NotFinite);
        }
        Ok(Self { logits, top, span: (top - least).min(REACH), log_sum: sum.ln() as f32 })
    }

    #[inline(always)]
    fn log_probability(&self, logit: f32) -> f32 {
        logit - self.top - self.log_sum
    }

    pub fn loss(&self, token: u32) -> f32 {
        -self.log_probability(self.logits[token as usize])
    }

    fn prefix(&self) -> [[u8; 4]; 2] {
        [self.span / f32::from(u16::MAX), -self.span - self.log_sum].map(f32::to_le_bytes)
    }

    fn codes(&self) -> impl Iterator<Item = [u8; 2]> {
        let (top, span, most) = (self.top, self.span, f32::from(u16::MAX));
        let scale = (most / span).min(f32::MAX);
        let code = move |logit: &f32| vector::round(((logit - top + span) * scale).clamp(0.0, most));
        self.logits.iter().map(move |logit| code(logit).to_le_bytes())
    }

    /// Writes all of a stored row but its padding.
    pub fn store(&self, row: &mut [u8]) {
        let (prefix, codes) = row.split_at_mut(PREFIX_BYTES);
        prefix.copy_from_slice(self.prefix().as_flattened());
        codes.as_chunks_mut().0.iter_mut().zip(self.codes()).for_each(|(place, code)| *place = code);
    }

    /// Compares with the base's stored row, at a position that `next` follows.
    pub fn compare(&self, row: &[u8], next: u32) -> Result<Position> {
        let (prefix, loss) = (row[..PREFIX_BYTES].as_chunks::<4>().0, self.loss(next));
        let codes = &row[PREFIX_BYTES..].as_chunks::<2>().0[..self.logits.len()];
        // All that could separate a row from its own stored form is that form's rounding.
        if prefix == self.prefix() && self.codes().eq(codes.iter().copied()) {
            return Ok(Position { loss, base_loss: loss, same_top: true, ..Position::default() });
        }
        let [step, floor] = [prefix[0], prefix[1]].map(f32::from_le_bytes);
        let decode = |code: [u8; 2]| floor + step * f32::from(u16::from_le_bytes(code));

        let (mut weights, mut terms, mut mass, mut divergence) =
            ([0.0; BLOCK_LEN], [0.0; BLOCK_LEN], 0.0, 0.0);
        for (codes, logits) in codes.chunks(BLOCK_LEN).zip(self.logits.chunks(BLOCK_LEN)) {
            for ((weight, term), (&code, &logit)) in
                weights.iter_mut().zip(&mut terms).zip(codes.iter().zip(logits))
            {
                let base = decode(code);
                let probability = vector::exp(base);
                *weight = if base > -REACH { probability } else { 0.0 };
                *term = *weight * (base - self.log_probability(logit));
            }
            mass += vector::sum(&weights[..codes.len()]);
            divergence += vector::sum(&terms[..codes.len()]);
        }
        // The format has no checksum, but probabilities sum to 1, less those that were left out.
        let most_left_out = codes.len() as f64 * f64::from(-REACH).exp();
        if !((0.99 - most_left_out..1.01).contains(&mass) && divergence.is_finite() && step >= 0.0) {
            return Err(Error::Corrupt(format!("a position's probabilities sum to {mass:.3}")));
        }

        let top_code = codes.iter().map(|&code| u16::from_le_bytes(code)).max().unwrap_or(0).to_le_bytes();
        let base_top = codes.iter().position(|&code| code == top_code);
        let next_code = codes[next as usize];
        Ok(Position {
            loss,
            base_loss: -decode(next_code),
            is_floored: next_code == [0; 2] && step >= REACH / f32::from(u16::MAX),
            divergence: divergence as f32,
            same_top: base_top == self.logits.iter().position(|&logit| logit == self.top),
        })
    }
}

#[cfg(test)]
mod tests;
