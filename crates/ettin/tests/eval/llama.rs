//! Agreement with llama-perplexity, with base logits going both ways.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use ettin_testkit::{SmolLm2, Tiny, outside, stdout_of};
use serde_json::Value;

use crate::{Desk, number};

/// llama-perplexity's labels, without their spaces, and our keys.
const MEANS: [(&str, &str); 9] = [
    ("MeanPPL(Q)", "ppl"),
    ("MeanPPL(base)", "base_ppl"),
    ("Meanln(PPL(Q)/PPL(base))", "ln_ppl_ratio"),
    ("MeanPPL(Q)/PPL(base)", "ppl_ratio"),
    ("MeanPPL(Q)-PPL(base)", "ppl_diff"),
    ("MeanKLD", "mean_kld"),
    ("MeanΔp", "mean_delta_p"),
    ("RMSΔp", "rms_delta_p"),
    ("Sametopp", "same_top"),
];
const RANKS: [(&str, &str); 13] = [
    ("Maximum", "max"),
    ("99.9%", "p99_9"),
    ("99.0%", "p99"),
    ("95.0%", "p95"),
    ("90.0%", "p90"),
    ("75.0%", "p75"),
    ("Median", "median"),
    ("25.0%", "p25"),
    ("10.0%", "p10"),
    ("5.0%", "p5"),
    ("1.0%", "p1"),
    ("0.1%", "p0_1"),
    ("Minimum", "min"),
];

/// Each label's figure and any standard error, with percentages as fractions.
type Figures = HashMap<String, Vec<f64>>;

fn llama(programs: &Path, desk: &Desk, options: &str) -> Figures {
    let mut command = Command::new(programs.join("llama-perplexity"));
    // It would otherwise compute on a software Vulkan driver.
    command.current_dir(&desk.0).env("GGML_VK_VISIBLE_DEVICES", "").args(options.split(' '));
    let text = stdout_of(&mut command).replace(' ', "");
    let figures = text.lines().filter_map(|line| {
        let (label, figures) = line.split_once(':')?;
        let (figures, unit) = figures.strip_suffix('%').map_or((figures, 1.0), |figures| (figures, 0.01));
        let figures = figures.split('±').map(|figure| Some(figure.parse::<f64>().ok()? * unit));
        Some((label.to_owned(), figures.collect::<Option<_>>()?))
    });
    figures.collect()
}

fn assert_means_agree(ours: &Value, theirs: &Figures) {
    for (label, key) in MEANS {
        let (own, value, error) = (number(ours, key), theirs[label][0], theirs[label][1]);
        assert!((own - value).abs() <= error.max(0.05 * value.abs()), "{key}: {own}, not {value} ± {error}");
    }
}

/// The header and the tokens must be the same, and so must the size.
fn assert_same_layout(desk: &Desk, tokens: usize) {
    let (ours, theirs, start) = (desk.read("ours"), desk.read("theirs"), 20 + 4 * tokens);
    assert_eq!((ours.len(), &ours[..start]), (theirs.len(), &theirs[..start]));
}

#[test]
fn every_statistic_agrees_with_llama_perplexity() {
    let (Some(programs), Some(source)) = (outside("ETTIN_TEST_LLAMA_BIN"), outside("ETTIN_TEST_LLAMA_SRC"))
    else {
        return;
    };
    let (Some(f16), Some(q4)) = (SmolLm2::M135.gguf("F16"), SmolLm2::M135.gguf("Q4_0")) else { return };
    let desk = Desk::new();
    for (path, name) in [(f16, "f16.gguf"), (q4, "q4.gguf"), (source.join("docs/build.md"), "prose")] {
        symlink(path, desk.path(name)).unwrap();
    }
    let compare = |base: &str| {
        llama(&programs, &desk, &format!("-m q4.gguf --kl-divergence --kl-divergence-base {base}"))
    };
    llama(&programs, &desk, "-m f16.gguf -f prose --chunks 2 --kl-divergence-base theirs");
    let theirs = compare("theirs");

    let ours = desk.json("-m q4.gguf --base f16.gguf -f prose --chunks 2 --save-base ours");
    assert_means_agree(&ours, &theirs);
    assert_same_layout(&desk, 2 * 512);
    assert_means_agree(&ours, &compare("ours"));

    // With BLAS, llama.cpp's activations are floats too, and only its f16 cache is left to differ.
    let exact = desk.json("-m q4.gguf --base theirs -f prose --exact");
    let mut pairs = vec![("ln_ppl_correlation".to_owned(), theirs["Cor(ln(PPL(Q)),ln(PPL(base)))"][0])];
    for (label, key) in MEANS {
        pairs.extend([(key.to_owned(), theirs[label][0]), (format!("{key}_se"), theirs[label][1])]);
    }
    for (rank, name) in RANKS {
        for (label, key) in [("KLD", "kld"), ("Δp", "delta_p")] {
            pairs.extend(
                theirs.get(&format!("{rank}{label}")).map(|figures| (format!("{name}_{key}"), figures[0])),
            );
        }
    }
    assert_eq!(pairs.len(), 1 + 2 * MEANS.len() + 11 + 13);
    for (key, value) in pairs {
        // It prints a probability to five places.
        let own = number(&exact, &key);
        assert!((own - value).abs() <= 0.02 * value.abs() + 2e-5, "{key}: {own}, not {value}");
    }
}

#[test]
fn chunks_start_with_bos_and_special_tokens_stay_text_as_in_llama_perplexity() {
    let Some(programs) = outside("ETTIN_TEST_LLAMA_BIN") else { return };
    let desk = Desk::new();
    let mut perplexities = Vec::new();
    for adds_bos in [false, true] {
        let mut model = Tiny::llama().gguf();
        model.set("tokenizer.ggml.add_bos_token", adds_bos).write(&desk.path("tiny.gguf")).unwrap();
        llama(&programs, &desk, "-m tiny.gguf -f text -c 16 -b 16 --chunks 9 --kl-divergence-base theirs");
        perplexities.push(desk.json("-m tiny.gguf -f text -c 16 --chunks 9 --save-base ours")["ppl"].clone());
        assert_same_layout(&desk, 9 * 16);
        let report = desk.json("-m tiny.gguf --base theirs -f text");
        assert!(number(&report, "max_kld") < 1e-3, "{adds_bos}: {report}");
        std::fs::remove_file(desk.path("ours")).unwrap();
    }
    assert_ne!(perplexities[0], perplexities[1]);
}
