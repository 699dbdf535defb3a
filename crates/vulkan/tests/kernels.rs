//! The conformance suite on a Vulkan driver, under validation.
//!
//! `ETTIN_TEST_CASES` keeps the cases whose names contain one of its parts, which `|` separates.

use ettin_ops::Precision;
use ettin_ops::conformance::check_only;
use ettin_testkit::outside;
use ettin_vulkan::{Gpu, Matrices, Settings, Vulkan};

fn conforms(matrices: Matrices, precision: Precision, usual: impl Fn(&str) -> bool) {
    if outside("ETTIN_TEST_VULKAN").is_none() {
        return;
    }
    let gpu = Gpu::open(&Settings { matrices, validate: true, ..Settings::default() }).unwrap();
    let parts = std::env::var("ETTIN_TEST_CASES").ok();
    let wanted = |name: &str| {
        parts.as_ref().map_or(usual(name), |parts| parts.split('|').any(|part| name.contains(part)))
    };
    let mut device = Vulkan::new(Box::new(gpu), precision);
    let report = check_only(&mut device, precision, &wanted);
    assert!(report.failures.is_empty(), "{matrices:?}, {precision:?}:\n{}", report.failures.join("\n"));
    assert!(!report.fingerprints.is_empty(), "no case was chosen");
    println!("{matrices:?}, {precision:?}: {} cases pass", report.fingerprints.len());
}

#[test]
fn matrices_conform() {
    conforms(Matrices::Native, Precision::Fast, |_| true);
}

#[test]
fn portable_kernels_conform() {
    conforms(Matrices::None, Precision::Fast, |_| true);
}

#[test]
fn exact_arithmetic_conforms() {
    conforms(Matrices::Native, Precision::Exact, |_| true);
}

/// Only a few cases, since lavapipe is slow to compile these.
#[test]
fn tiles_of_sixteen_conform() {
    conforms(Matrices::Sixteen, Precision::Fast, |name| {
        ["Q4_K, Prefill", "EXL3 4 mul1, Prefill", "attend Earlier, 1 x 8"]
            .iter()
            .any(|case| name.starts_with(case))
    });
}
