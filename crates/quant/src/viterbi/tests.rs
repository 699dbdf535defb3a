use ettin_formats::exl3::{pack_states, unpack_states};

use super::*;
use crate::testing::vectors;

fn path(trellis: &Trellis, targets: &[f32]) -> [u16; 256] {
    let mut states = [0; 256];
    trellis.encode(targets, &mut states);
    states
}

fn error(trellis: &Trellis, targets: &[f32]) -> f32 {
    let (states, mut tile) = (path(trellis, targets), vec![0; 16 * trellis.half_bits]);
    pack_states(&states, &mut tile);
    assert_eq!(unpack_states(&tile), states, "the path is open");
    let misses = states.iter().zip(targets).map(|(&state, target)| trellis.codebook.value(state) - target);
    misses.map(|miss| miss * miss).sum::<f32>() / 256.0
}

#[test]
fn errors_are_within_a_hundredth_of_exllamav3s() {
    let vectors = vectors("viterbi");
    let (input, mut cases) = (vectors.tensor("input").unwrap().to_f32().unwrap(), 0);
    for (codebook, half_bits) in
        Codebook::ALL.into_iter().flat_map(|own| (2..=16).map(move |rate| (own, rate)))
    {
        let name =
            format!("{}_k{}.mse", codebook.name(), (half_bits as f32 / 2.0).to_string().replace('.', "_"));
        let Some(expected) = vectors.tensor(&name) else { continue };
        let trellis = Trellis::new(codebook, half_bits);
        let ours: f32 = input.chunks(256).map(|tile| error(&trellis, tile)).sum();
        let ratio = ours / expected.to_f32().unwrap().iter().sum::<f32>();
        assert!((ratio - 1.0).abs() < 0.01, "{name}: {ratio}");
        cases += 1;
    }
    assert_eq!(cases, 17);
}

#[test]
fn every_instruction_set_finds_the_same_path() {
    let mut rng = fastrand::Rng::with_seed(1);
    for half_bits in 2..=8 {
        // Far beyond the codebook, so that costs saturate.
        let targets = Vec::from_iter((0..256).map(|_| (rng.f32() - 0.5).powi(3) * 50.0));
        let builds =
            Words::available().into_iter().map(|build| Trellis::with(build, Codebook::Mul1, half_bits));
        let paths =
            Vec::from_iter(builds.map(|trellis| (path(&trellis, &targets), error(&trellis, &targets))));
        assert!(paths.iter().all(|own| *own == paths[0]), "{half_bits} half bits");
    }
}

#[test]
fn a_path_of_the_codebook_is_found_again() {
    let mut rng = fastrand::Rng::with_seed(2);
    for half_bits in (2..=16).filter(|&rate| Codebook::Mul1.allows(rate)) {
        let tile = Vec::from_iter((0..16 * half_bits).map(|_| rng.u8(..)));
        let targets = unpack_states(&tile).map(|state| Codebook::Mul1.value(state));
        let left = f64::from(error(&Trellis::new(Codebook::Mul1, half_bits), &targets));
        assert!(left < usual_error(half_bits) / 50.0, "{half_bits} half bits leave {left}");
    }
}
