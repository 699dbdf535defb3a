//! A real model against transformers in F32, with llama.cpp's divergence as the bar for its files.

use std::io::Write;
use std::path::Path;

use ettin_testkit::{SmolLm2, outside, script, stdout_of};
use serde_json::Value;

#[test]
fn smollm2_is_as_faithful_as_with_llama_cpp() {
    let model = SmolLm2::M135;
    let (Some(checkpoint), Some(q8), Some(q4)) = (model.checkpoint(), model.gguf("Q8_0"), model.gguf("Q4_0"))
    else {
        return;
    };
    let (Some(mut script), Some(llama_bin)) =
        (script("measure_fidelity.py"), outside("ETTIN_TEST_LLAMA_BIN"))
    else {
        return;
    };
    script
        .env("ETTIN_DEVICE", "cpu")
        .args([&checkpoint, &q8, &q4])
        .args(["--ettin", env!("CARGO_BIN_EXE_ettin"), "--llama-bin"])
        .arg(llama_bin);
    let results: Value = serde_json::from_str(&stdout_of(&mut script)).unwrap();
    let of = |model: &Path| &results[model.to_str().unwrap()];
    let bar = |file: &Path| 1.2 * of(file)["llama_cpp"].as_f64().unwrap();

    let cases = [("BF16", of(&checkpoint), 0.001), ("Q8_0", of(&q8), bar(&q8)), ("Q4_0", of(&q4), bar(&q4))];
    for (name, result, _) in cases {
        // A direct write shows even when the test passes.
        writeln!(std::io::stderr(), "mean KL divergence, {name}: {result}").unwrap();
    }
    // llama.cpp's own figures show that its file was read as meant; a misreading would lift the bar.
    assert!(bar(&q8) < 0.02 && bar(&q4) < 0.5);
    for (name, result, bar) in cases {
        assert!(result["positions"].as_u64().unwrap() >= 1000);
        for phase in ["prefill", "decode"] {
            assert!(result[phase].as_f64().unwrap() < bar, "{name} {phase} is not under {bar}");
        }
    }
}
