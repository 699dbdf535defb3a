use super::*;

fn stored(logits: &[f32]) -> Vec<u8> {
    let mut row = vec![0; stored_bytes(logits.len())];
    Softmax::new(logits).unwrap().store(&mut row);
    row
}

fn compare(logits: &[f32], row: &[u8], next: u32) -> Result<Position> {
    Softmax::new(logits)?.compare(row, next)
}

fn plain_log_softmax(logits: &[f32]) -> Vec<f64> {
    let log_sum = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
    logits.iter().map(|&logit| f64::from(logit) - log_sum).collect()
}

#[test]
fn random_rows_match_plain_arithmetic_within_the_rounding_of_a_code() {
    let mut rng = fastrand::Rng::with_seed(1);
    let half_step = f64::from(REACH) / 65535.0 / 2.0;
    let mut kinds = std::collections::BTreeSet::new();
    for _ in 0..300 {
        let (len, spread, noise) = (rng.usize(2..3000), rng.f32() * 40.0, rng.f32().powi(2) * 4.0 + 0.01);
        let base: Vec<f32> = (0..len).map(|_| rng.f32().powi(8) * spread - 7.0).collect();
        let own: Vec<f32> = base.iter().map(|logit| logit + rng.f32() * noise).collect();
        let next = rng.usize(..len);
        let found = compare(&own, &stored(&base), next as u32).unwrap();

        let (own, base) = (plain_log_softmax(&own), plain_log_softmax(&base));
        let pairs = base.iter().zip(&own).filter(|(base, _)| **base > -16.0);
        let divergence: f64 = pairs.map(|(base, own)| base.exp() * (base - own)).sum();
        // A code's error moves both its weight and its difference, which is at most `noise`.
        assert!((f64::from(found.divergence) - divergence).abs() < half_step * f64::from(1.1 + noise));
        assert!((f64::from(found.loss) + own[next]).abs() < 1e-5);
        let top = |row: &[f64]| (0..len).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
        let reached = base[next].max(base[top(&base)] - 16.0);
        assert!((f64::from(found.base_loss) + reached).abs() < half_step + 1e-5);
        assert_eq!(found.is_floored, reached > base[next]);
        assert_eq!(found.same_top, top(&base) == top(&own));
        kinds.insert((found.is_floored, found.same_top));
    }
    assert_eq!(kinds.len(), 4);
}

#[test]
fn a_row_equals_its_stored_form_and_no_other() {
    // A tie for the top after rounding, a token out of reach, and rows without any spread.
    for logits in [vec![1.0, 1.00001, -30.0], vec![2.0; 5], vec![0.0, 1e-42, 0.0]] {
        let found = compare(&logits, &stored(&logits), 2).unwrap();
        assert_eq!((found.divergence, found.same_top, found.base_loss), (0.0, true, found.loss));
    }
    // These have one prefix.
    let found = compare(&[0.0, 2.0], &stored(&[2.0, 0.0]), 0).unwrap();
    assert!(!found.same_top && (found.divergence - 2.0 * 1f32.tanh()).abs() < 1e-5, "{found:?}");
}

#[test]
fn logits_that_are_not_finite_are_refused() {
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for place in [0, 17, 299] {
            let mut logits = vec![0.5; 300];
            logits[place] = bad;
            assert!(matches!(Softmax::new(&logits), Err(Error::NotFinite)), "{bad} at {place}");
        }
    }
}

#[test]
fn rows_that_are_not_probabilities_are_refused() {
    let mut rng = fastrand::Rng::with_seed(2);
    let logits: Vec<f32> = (0..500).map(|_| rng.f32() * 20.0).collect();
    let len = stored_bytes(logits.len());
    let noise = (0..2000).map(|_| (0..len).map(|_| rng.u8(..)).collect());
    for row in noise.chain([vec![0; len], vec![0xff; len]]) {
        assert!(matches!(compare(&logits, &row, 0), Err(Error::Corrupt(_))), "{:?}", &row[..8]);
    }
}
