//! Bad input, which is refused before any weight is loaded wherever that can be known.

use std::fs::File;

use ettin_formats::safetensors;
use ettin_testkit::{Tiny, scaled};
use serde_json::Value;

use crate::Desk;

/// Standard output and error of a run that fails with `expected` in its last line.
fn failure(desk: &Desk, options: &str, expected: &str) -> [String; 2] {
    let output = desk.ettin(&format!("eval {options}")).output().unwrap();
    let [out, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let last = log.lines().last().unwrap_or_default();
    assert!(
        output.status.code() == Some(1) && last.starts_with("error: ") && last.contains(expected),
        "{options}: {log}"
    );
    [out, log]
}

fn assert_refused(desk: &Desk, cases: &[(&str, &str)]) {
    let names = desk.names();
    for (options, expected) in cases {
        let [out, log] = failure(desk, options, expected);
        assert!(out.is_empty() && !log.contains("loaded"), "{options}: {log}");
    }
    assert_eq!(desk.names(), names);
}

#[test]
fn a_bad_text_is_refused() {
    let desk = Desk::new();
    desk.write("empty", "\u{feff}");
    desk.write("short", "ABC");
    desk.write("utf16", [0xff, 0xfe, b'A', 0]);
    assert_refused(
        &desk,
        &[
            (
                "-m fp8 --base base -f short",
                "short: has 3 tokens, too few for one chunk of 512; use a longer text",
            ),
            ("-m fp8 -f empty -c 8", "empty: has 0 tokens"),
            ("-m fp8 -f utf16", "utf16: is not UTF-8"),
            ("-m fp8 -f absent", "absent: cannot be read"),
            ("-m fp8 -f /dev/zero", "over the limit of 1 GiB"),
            ("-m fp8 --base base", "give a text with -f"),
            ("-m fp8 -f text -c 2", "at least 8 tokens"),
            ("-m fp8 -f text --chunks 0", "from 1 up"),
        ],
    );
}

#[test]
fn bad_destinations_are_refused() {
    let desk = Desk::new();
    desk.write("text.md", desk.read("text"));
    desk.write("held.partial", "");
    let held = File::open(desk.path("held.partial")).unwrap();
    held.lock().unwrap();
    assert_refused(
        &desk,
        &[
            ("-m fp8 -f text -c 32 --save-base text", "text: exists already"),
            ("-m fp8 -f text -c 32 --save-base absent/saved", "absent/saved: cannot be written"),
            ("-m fp8 -f text -c 32 --save-base held", "another run is saving it"),
            ("-m fp8 base -f text --save-base saved", "name that model with --base"),
            ("-m fp8 -f text --out absent/r.csv", "absent/r.csv: cannot be written"),
            ("-m fp8 -f text --out r.gguf", "must end in .md"),
            ("-m fp8 -f text.md --out ./text.md", "is the text"),
            ("-m fp8 -f text --out r.svg", "needs --base"),
        ],
    );
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let desk = Desk::new();
    let mut wider = Tiny::qwen3();
    wider.config["vocab_size"] = 288.into();
    wider.write_folder(&desk.path("wider"));
    Tiny::qwen3().write_folder(&desk.path("swapped"));
    let mut tokenizer: Value = serde_json::from_slice(&desk.read("base/tokenizer.json")).unwrap();
    (tokenizer["model"]["vocab"]["L"], tokenizer["model"]["vocab"]["M"]) = (b'M'.into(), b'L'.into());
    desk.write("swapped/tokenizer.json", tokenizer.to_string());
    desk.json("-m base -f text -c 32 --save-base saved");
    let saved = desk.read("saved");
    desk.write("cut", &saved[..saved.len() - 1]);
    desk.write("other", "Another text. ".repeat(99));
    assert_refused(
        &desk,
        &[
            ("-m fp8 wider --base base -f text", "wider: has a vocabulary of 288 tokens, and base of 272"),
            ("-m wider --base saved", "wider: has a vocabulary of 288 tokens, and saved of 272"),
            ("-m swapped --base base -f text", r#"swapped: token 76 is "M", and in base it is "L""#),
            (
                "-m swapped --base saved -f text",
                "saved: its tokens do not spell text in the vocabulary of swapped",
            ),
            ("-m fp8 --base saved -f other", "do not spell other"),
            ("-m fp8 --base saved -c 64", "saved: has chunks of 32 tokens"),
            ("-m fp8 --base cut", "cut: the base logits are cut short"),
            ("-m fp8 --kl-divergence --kl-divergence-base text", "text: is not a file of base logits"),
            ("-m fp8 --base other -f text", "--base is neither saved logits nor a usable model: other"),
            ("-m fp8 --base absent", "absent: cannot be read"),
            ("-m fp8 absent --base base -f text", "absent: cannot be read"),
            ("-m fp8 --base base -f text -c 32 --memory 0.001", "fp8: does not fit in memory"),
        ],
    );
    // As an interrupted download leaves a file that it had set aside at full size.
    desk.write("hollow", [&saved[..saved.len() / 2], &vec![0; saved.len() / 2]].concat());
    failure(&desk, "-m fp8 --base hollow", "fp8 against hollow: the base logits are corrupt");
}

#[test]
fn a_broken_model_costs_only_its_own_results_and_saves_nothing() {
    let desk = Desk::new();
    Tiny::qwen3().write_folder(&desk.path("broken"));
    let mut tensors = Tiny::qwen3().tensors();
    for norm in tensors.iter_mut().filter(|tensor| tensor.name == "model.norm.weight") {
        *norm = scaled(norm, 1e38);
    }
    safetensors::write(&desk.path("broken/model.safetensors"), &tensors).unwrap();

    let [out, _] = failure(
        &desk,
        "-m broken fp8 --base base -f text -c 32 -o json",
        "broken against base: its logits are not finite",
    );
    let reports: Vec<Value> = serde_json::from_str(&out).unwrap();
    assert_eq!(reports, [desk.json("-m fp8 --base base -f text -c 32")]);
    failure(&desk, "-m broken -f text -c 32 --save-base saved", "broken: its logits are not finite");
    assert_eq!(desk.names(), ["base", "broken", "fp8", "text"]);
}
