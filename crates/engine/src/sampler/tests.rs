use super::*;

/// Every filter and penalty off.
fn plain(temperature: f32) -> Sampling {
    Sampling { temperature, top_k: 0, top_p: 1.0, min_p: 0.0, ..Sampling::default() }
}

fn loaded(logits: &[f32]) -> Sampler {
    let mut sampler = Sampler::new(logits.len());
    sampler.load(logits);
    sampler
}

fn choose(logits: &[f32], sampling: &Sampling, seed: u64, position: usize) -> Result<u32> {
    loaded(logits).choose(sampling, seed, &vec![0; position], position)
}

/// The filters by their definitions: the kept tokens, best first, with their probabilities.
fn by_definition(logits: &[f32], sampling: &Sampling) -> Vec<(u32, f64)> {
    let weight = |&logit: &f32| (f64::from(logit) / f64::from(sampling.temperature)).exp();
    let mut kept: Vec<(u32, f64)> = (0..).zip(logits.iter().map(weight)).collect();
    let total = |kept: &[(u32, f64)]| kept.iter().map(|(_, weight)| weight).sum::<f64>();
    kept.sort_by(|a, b| b.1.total_cmp(&a.1));
    if sampling.top_k > 0 {
        kept.truncate(sampling.top_k);
    }
    if sampling.top_p < 1.0 {
        let goal = total(&kept) * f64::from(sampling.top_p);
        kept.truncate((1..kept.len()).find(|&len| total(&kept[..len]) >= goal).unwrap_or(kept.len()));
    }
    let floor = kept[0].1 * f64::from(sampling.min_p);
    kept.retain(|&(_, weight)| weight >= floor);
    kept.iter().map(|&(token, weight)| (token, weight / total(&kept))).collect()
}

#[test]
fn each_filter_matches_its_definition() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        // Few levels make many ties.
        let (levels, spread) = (rng.choice([3, 40, 1 << 20]).unwrap(), 20.0 * rng.f32());
        let logits: Vec<_> = (0..rng.usize(1..400))
            .map(|_| (rng.u32(..levels) as f32 / levels as f32 - 0.5) * spread)
            .collect();
        let (k, p, m) = (rng.usize(1..60), rng.f32(), rng.f32().powi(3));
        let sampling = Sampling {
            top_k: rng.choice([0, 1, k, 1000]).unwrap(),
            top_p: rng.choice([1.0, 0.0, p, p]).unwrap(),
            min_p: rng.choice([0.0, 0.0, 1.0, m]).unwrap(),
            ..plain(0.2 + 2.0 * rng.f32())
        };
        let mut sampler = loaded(&logits);
        sampler.choose(&sampling, 0, &[], 0).unwrap();
        sampler.candidates.sort_by(by_rank);
        let kept: Vec<_> = sampler.candidates.iter().map(|candidate| candidate.token).collect();
        let expected: Vec<_> = by_definition(&logits, &sampling).iter().map(|&(token, _)| token).collect();
        assert_eq!(kept, expected, "{sampling:?}");
    }
}

#[test]
fn draws_follow_the_distribution_over_seeds_and_over_positions() {
    const DRAWS: usize = 40_000;
    let logits = [0.5, 2.0, -1.0, 2.0, f32::NEG_INFINITY, -3.0, 1.2, 0.0];
    let history = vec![0; DRAWS];
    for sampling in [plain(1.0), plain(2.5), Sampling { top_k: 5, top_p: 0.9, ..plain(0.7) }] {
        for vary_seed in [true, false] {
            let mut counts = [0.0; 8];
            for draw in 0..DRAWS {
                let (seed, position) = if vary_seed { (draw as u64, 3) } else { (7, draw) };
                counts[loaded(&logits).choose(&sampling, seed, &history[..position], 0).unwrap() as usize] +=
                    1.0;
            }
            let mut expected = [0.0; 8];
            by_definition(&logits, &sampling).into_iter().for_each(|(token, p)| expected[token as usize] = p);
            for (count, p) in counts.into_iter().zip(expected) {
                let deviation = (DRAWS as f64 * p * (1.0 - p)).sqrt();
                assert!((count - DRAWS as f64 * p).abs() <= 4.0 * deviation, "{counts:?} for {expected:?}");
            }
        }
    }
}

#[test]
fn a_token_s_noise_does_not_depend_on_the_other_candidates() {
    let mut rng = fastrand::Rng::with_seed(2);
    let logits: Vec<_> = (0..250_000).map(|_| 8.0 * rng.f32()).collect();
    for seed in 0..10 {
        let winner = choose(&logits, &plain(1.0), seed, 5).unwrap();
        let rank = logits.iter().filter(|&&logit| logit >= logits[winner as usize]).count();
        assert_eq!(choose(&logits, &Sampling { top_k: rank, ..plain(1.0) }, seed, 5).unwrap(), winner);
    }
}

#[test]
fn ties_go_to_the_lowest_index() {
    let mut logits = [-1.0; 100];
    (logits[37], logits[38], logits[90]) = (-0.0, 0.0, 0.0);
    for sampling in [plain(0.0), Sampling { top_k: 1, ..plain(1.0) }, Sampling { top_p: 0.0, ..plain(1.0) }] {
        assert_eq!(choose(&logits, &sampling, 1, 0).unwrap(), 37);
    }
}

#[test]
fn extreme_values_still_choose_the_best_token() {
    for temperature in [f32::from_bits(1), 1e-3, 100.0] {
        let sampling = Sampling { temperature, ..Sampling::default() };
        assert_eq!(choose(&[f32::MIN, f32::MAX, 0.0], &sampling, 1, 0).unwrap(), 1);
    }
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    let mut late_nan = [1.0; 35];
    late_nan[34] = f32::NAN;
    for logits in [&late_nan[..], &[0.0, f32::INFINITY], &[f32::NEG_INFINITY; 3]] {
        for sampling in [plain(0.0), Sampling::default()] {
            assert!(matches!(choose(logits, &sampling, 1, 0), Err(Error::NotFinite)));
        }
    }
}

#[test]
fn penalties_match_their_definitions() {
    let (prompt, reply) = ([0, 1, 2, 1], [3, 4, 4, 4]);
    let penalised = |sampling: Sampling| {
        let mut sampler = loaded(&[4.0, 4.0, -4.0, 4.0, 4.0, 4.0]);
        sampler.penalise(&sampling, &[prompt, reply].concat(), prompt.len());
        assert!(sampler.counts.iter().all(|&count| count == 0));
        sampler.scores
    };
    let repeat = Sampling { repeat_penalty: 2.0, repeat_last_n: 7, ..plain(1.0) };
    assert_eq!(penalised(repeat), [4.0, 2.0, -8.0, 2.0, 2.0, 4.0]);
    assert_eq!(penalised(Sampling { presence_penalty: 1.0, ..plain(1.0) }), [4.0, 4.0, -4.0, 3.0, 3.0, 4.0]);
    assert_eq!(penalised(Sampling { frequency_penalty: 0.5, ..repeat }), [4.0, 2.0, -8.0, 1.5, 0.5, 4.0]);
}
