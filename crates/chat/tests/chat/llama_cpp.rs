//! Tokenizers built from GGUF metadata against llama.cpp.

use std::path::Path;
use std::process::Command;

use ettin_testkit::{SmolLm2, outside, stdout_of};
use fastrand::Rng;

use crate::fixtures::{TRAINED, UNMERGED_WORD, decode, gguf, load, load_gguf, random_text};

const VOCABULARIES: [&str; 5] = ["gpt-2", "llama-bpe", "llama-spm", "qwen2", "qwen35"];

#[test]
fn ids_match_the_vocabulary_test_files() {
    let Some(source) = outside("ETTIN_TEST_LLAMA_SRC") else { return };
    for name in VOCABULARIES {
        let path = |suffix| source.join(format!("models/ggml-vocab-{name}.gguf{suffix}"));
        let chat = load(path("")).unwrap();
        let [texts, lines] = [".inp", ".out"].map(|suffix| std::fs::read_to_string(path(suffix)).unwrap());
        let texts: Vec<&str> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert!(texts.len() > 40 && texts.len() == lines.lines().count());
        for (text, line) in texts.into_iter().zip(lines.lines()) {
            let expected: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(chat.tokenizer().encode(text).unwrap(), expected, "{name}: {text:?}");
            assert_eq!(decode(&chat, &expected, true), text, "{name}");
        }
    }
}

#[test]
fn other_tokenizers_are_refused_by_name() {
    let Some(source) = outside("ETTIN_TEST_LLAMA_SRC") else { return };
    for (name, refused) in
        [("falcon", "\"falcon\""), ("deepseek-llm", "\"deepseek-llm\""), ("bert-bge", "\"bert\"")]
    {
        let error = load(source.join(format!("models/ggml-vocab-{name}.gguf"))).err().unwrap().to_string();
        assert!(error.contains(&format!("{refused} is not supported")), "{error}");
    }
}

fn llama_tokenize(programs: &Path, model: &Path, text: &str) -> Vec<u32> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut command = Command::new(programs.join("llama-tokenize"));
    command.args(["--ids", "--no-escape", "-m"]).arg(model).arg("-f").arg(file.path());
    serde_json::from_str(&stdout_of(&mut command)).unwrap()
}

/// A text that is long enough to be encoded in several chunks.
fn long_text(markup: &str) -> String {
    let mut rng = Rng::with_seed(6);
    [(); 3].map(|()| random_text(&mut rng, 4000)).join(markup) + "end"
}

/// Compares the ids, BOS included.
fn compare_with_llama_tokenize(programs: &Path, model: &Path, text: &str) {
    let expected = llama_tokenize(programs, model, text);
    let chat = load(model).unwrap();
    let ids = chat.encode_text(text, usize::MAX).unwrap();
    let same = ids.iter().zip(&expected).take_while(|(a, b)| a == b).count();
    let next =
        |ids: &[u32]| ids[same..].iter().take(6).map(|&id| decode(&chat, &[id], false)).collect::<Vec<_>>();
    assert!(ids == expected, "{model:?} departs at {same}: {:?}, not {:?}", next(&ids), next(&expected));
}

#[test]
fn a_trained_vocabulary_matches_llama_tokenize() {
    let Some(programs) = outside("ETTIN_TEST_LLAMA_BIN") else { return };
    let folder = tempfile::tempdir().unwrap();
    for name in ["glm4", "smollm", "llama-bpe", "qwen2", "deepseek-r1-qwen", "qwen35", "gpt-2"] {
        let path = folder.path().join(format!("{name}.gguf"));
        gguf(name).write(&path).unwrap();
        let mut text = long_text("<|im_end|> <think>");
        // Builds of llama.cpp from before GLM-5.3 do not take whole pieces for `glm4`. With those, that
        // rule is compared through `llama-bpe`, and the last test here shows that `glm4` has it too.
        if name == "glm4" && llama_tokenize(&programs, &path, UNMERGED_WORD).len() > 1 {
            text = text.replace(UNMERGED_WORD, "quick");
        }
        compare_with_llama_tokenize(&programs, &path, &text);
    }
}

#[test]
fn sentence_piece_matches_llama_tokenize_on_random_text() {
    let (Some(programs), Some(source)) = (outside("ETTIN_TEST_LLAMA_BIN"), outside("ETTIN_TEST_LLAMA_SRC"))
    else {
        return;
    };
    compare_with_llama_tokenize(
        &programs,
        &source.join("models/ggml-vocab-llama-spm.gguf"),
        &long_text("</s><s>"),
    );
}

#[test]
fn smollm2_matches_llama_tokenize() {
    let (Some(programs), Some(model)) = (outside("ETTIN_TEST_LLAMA_BIN"), SmolLm2::M135.gguf("F16")) else {
        return;
    };
    compare_with_llama_tokenize(&programs, &model, &long_text("<|im_end|>\n<|im_start|>"));
}

/// Also shows that the trained vocabulary can tell the pre-tokenizers apart.
#[test]
fn pre_tokenizers_differ_in_digit_runs_and_whole_pieces() {
    assert!(TRAINED.tokens.iter().any(|token| token == "2026"));
    let count = |name, text| load_gguf(&gguf(name)).unwrap().tokenizer().encode(text).unwrap().len();
    assert_eq!(["gpt-2", "glm4", "smollm", "qwen2"].map(|name| count(name, "345")), [1, 1, 3, 3]);
    assert!(count("gpt-2", "2026") == 1 && count("glm4", "2026") > 1);
    assert!(count("glm4", UNMERGED_WORD) == 1 && count("qwen2", UNMERGED_WORD) > 1);
}
