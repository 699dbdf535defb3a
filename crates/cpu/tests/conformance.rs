//! The conformance suite on every instruction set that this processor has.

use ettin_cpu::{Isa, open_with};
use ettin_ops::Precision;
use ettin_ops::conformance::{Report, check};

fn conforming(isa: Isa, threads: usize, precision: Precision) -> Report {
    let report = check(&mut *open_with(isa, threads, precision).unwrap(), precision);
    assert!(report.failures.is_empty(), "{}, {precision:?}:\n{}", isa.name(), report.failures.join("\n"));
    println!("{}, {threads} threads, {precision:?}: {} cases pass", isa.name(), report.fingerprints.len());
    report
}

/// The cases whose bits differ.
fn differences(a: &Report, b: &Report) -> Vec<String> {
    a.fingerprints.iter().zip(&b.fingerprints).filter(|(a, b)| a != b).map(|(a, _)| a.0.clone()).collect()
}

#[test]
fn instruction_sets_conform_and_agree_bit_for_bit() {
    let portable = conforming(*Isa::available().last().unwrap(), 1, Precision::Fast);
    for isa in Isa::available().into_iter().rev().skip(1) {
        let mut differing = differences(&conforming(isa, 1, Precision::Fast), &portable);
        // The BF16 dot product rounds activations.
        differing.retain(|case| isa.name() != "AVX-512" || !case.starts_with("BF16"));
        assert_eq!(differing, Vec::<String>::new(), "{}", isa.name());
    }
}

/// The part that is worth an emulator's time.
#[test]
fn the_fastest_instruction_set_conforms() {
    conforming(Isa::available()[0], 1, Precision::Fast);
}

#[test]
fn exact_arithmetic_conforms() {
    for isa in Isa::available() {
        conforming(isa, 2, Precision::Exact);
    }
}

#[test]
fn sixteen_threads_give_the_bits_of_one() {
    let [one, sixteen] = [1, 16].map(|threads| conforming(Isa::available()[0], threads, Precision::Fast));
    assert_eq!(differences(&one, &sixteen), Vec::<String>::new());
}
