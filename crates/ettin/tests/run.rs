//! `ettin run`.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use ettin_testkit::{SmolLm2, Tiny, stdout_of};

fn run(model: impl AsRef<Path>, options: &[&str]) -> Command {
    let mut command = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
    command.args(["run", "-t", "1", "-m"]).arg(model.as_ref()).args(options);
    command
}

/// The standard output and error of a successful run with this input.
fn converse(mut command: Command, input: impl AsRef<[u8]>) -> (String, String) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    let output = command.stdin(file).output().unwrap();
    let [out, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{log}");
    (out, log)
}

#[test]
fn one_reply_follows_the_seed_the_limit_and_the_system_prompt() {
    let model = Tiny::qwen3().folder();
    let reply = |options: &[&str]| stdout_of(run(&model, &["-p", "-hf"]).args(options));
    let first = reply(&["-n", "16", "--seed", "1"]);
    assert_eq!(reply(&["-n", "16", "--seed", "1"]), first);
    assert_ne!(reply(&["-n", "16", "--seed", "2"]), first);
    assert_ne!(reply(&["-n", "16", "--seed", "1", "-sys", "Be brief."]), first);
    assert_eq!(reply(&["-n", "16", "--temp", "0"]), reply(&["-n", "16", "--top-k", "1"]));
    assert_eq!(reply(&["-n", "0"]), "\n");
}

#[test]
fn a_chat_keeps_its_history_until_the_input_ends() {
    let model = Tiny::qwen3().folder();
    let chat = |input| converse(run(&model, &["-n", "12", "--seed", "1"]), input).0;
    let one = stdout_of(&mut run(&model, &["-n", "12", "--seed", "1", "-p", "One"]));
    assert_eq!([chat(""), chat("\u{feff}One\r\n\r\n")], ["", &one]);
    assert_ne!(chat("One\nTwo").strip_prefix(&one).unwrap(), chat("Two"));
    assert_eq!(chat("One\n/clear\nOne\n/Exit \r\nTwo"), one.repeat(2));
}

#[test]
fn a_path_may_start_at_home_where_no_shell_expands_it_and_needs_its_option() {
    let model = Tiny::qwen3().folder();
    let ettin = |words: &[&str]| {
        let mut command = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
        command.env("HOME", model.path()).args(["run", "-p", "~/", "-n", "8", "-s", "1"]).args(words);
        command
    };
    let expected = stdout_of(&mut run(&model, &["-p", "~/", "-n", "8", "-s", "1"]));
    for words in [&["-m", "~/"][..], &["--model=~/model.safetensors"]] {
        assert_eq!(stdout_of(&mut ettin(words)), expected);
    }
    let log = String::from_utf8(ettin(&["model.gguf"]).output().unwrap().stderr).unwrap();
    assert!(log.contains("'model.gguf' found; a value follows its option, as in -m PATH"), "{log}");
}

#[test]
fn a_message_and_a_system_prompt_come_from_files_as_editors_save_them() {
    let (model, folder) = (Tiny::qwen3().folder(), tempfile::tempdir().unwrap());
    let [message, system] = ["ma pensée.txt", "Système (1).TXT"].map(|name| folder.path().join(name));
    std::fs::write(&message, "\u{feff}One\r\n\r\nTwo\r\n").unwrap();
    std::fs::write(&system, "\u{feff}Be brief.").unwrap();
    let seeded = || run(&model, &["-n", "24", "--seed", "1"]);
    assert_eq!(
        stdout_of(seeded().arg("-f").arg(&message).arg("-sysf").arg(&system)),
        stdout_of(seeded().args(["-p", "One\n\nTwo", "-sys", "Be brief."]))
    );
    // UTF-16, as PowerShell writes it.
    std::fs::write(&message, b"\xFF\xFEH\0i\0").unwrap();
    let log = seeded().arg("-f").arg(&message).output().unwrap().stderr;
    assert!(String::from_utf8(log).unwrap().contains("ma pensée.txt: is not UTF-8; save it"));
}

#[test]
fn a_full_context_is_explained_and_the_chat_goes_on() {
    let model = Tiny::qwen3().folder();
    let small = |options: &[&str]| run(&model, &[&["-c", "48", "--seed", "1"], options].concat());
    let (one, log) = converse(small(&[]), "One");
    assert!(log.contains("cut off: the context of 48 tokens is full"), "{log}");
    let long = "x".repeat(99);
    let (out, log) = converse(small(&[]), format!("One\n{long}\nOne\n"));
    assert!(
        log.contains("that message was left out") && log.contains("forgets the earliest 1 of 1"),
        "{log}"
    );
    assert_eq!(out, one.repeat(2));

    let output = small(&["-p", &long]).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(String::from_utf8_lossy(&output.stderr).contains("exceeds the available context size"));
}

#[test]
fn a_closed_output_ends_the_run_quietly() {
    let model = Tiny::qwen3().folder();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = run(&model, &["-p", "Hello"]);
    command.stdout(writer);
    let (_, log) = converse(command, "");
    assert!(!log.contains("error") && !log.contains("panic"), "{log}");
}

#[test]
fn a_model_with_no_template_continues_a_prompt_but_cannot_chat() {
    let model = Tiny::qwen3().folder();
    std::fs::write(model.path().join("tokenizer_config.json"), "{}").unwrap();
    let (out, log) = converse(run(&model, &["-p", "Once", "-n", "8", "--seed", "1"]), "");
    assert!(out.len() > 4 && log.contains("as plain text"), "{log}");
    let output = run(&model, &[]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("no chat template"));
}

#[test]
fn smollm2_answers_a_follow_up_question() {
    let Some(model) = SmolLm2::M360.gguf("Q8_0") else { return };
    let input = "What is the capital of France?\nWhich river flows through that city?\n";
    let (out, _) = converse(run(model, &["--temp", "0", "-n", "16"]), input);
    // As transformers answers in F32.
    assert_eq!(out, "The capital of France is Paris.\nThe river that flows through Paris is the Seine.\n");
}

#[test]
fn a_line_that_is_not_utf8_does_not_end_the_chat() {
    let model = Tiny::qwen3().folder();
    let chat = || run(&model, &["-n", "8", "--temp", "0"]);
    let (out, log) = converse(chat(), b"one\ncaf\xE9\ntwo\n");
    assert!(log.contains("not UTF-8"), "{log}");
    assert_eq!(out, converse(chat(), "one\ntwo\n").0);
}

#[test]
fn cli_is_run_and_reasoning_goes_to_the_log() {
    let model = Tiny::qwen3().folder();
    let options = ["-p", "One", "-n", "12", "--seed", "1"];
    let mut cli = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
    cli.args(["cli", "-ngl", "0", "-m"]).arg(model.path()).args(options);
    assert_eq!(stdout_of(&mut cli), stdout_of(&mut run(&model, &options)));

    std::fs::write(model.path().join("chat_template.jinja"), "{{ messages[0].content }}<think>").unwrap();
    let (raw, _) = converse(run(&model, &[&options[..], &["--reasoning-format", "none"]].concat()), "");
    let (out, log) = converse(run(&model, &options), "");
    assert!(out == "\n" && raw.len() > 8 && log.contains(raw.trim()), "{raw:?} {log}");
}

#[test]
fn the_sweep_of_draft_depths_writes_the_same_reply_at_each() {
    let model = Tiny::qwen3().folder();
    let mut bench = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
    bench
        .args(["bench", "--spec", "-t", "1", "-c", "2048", "-n", "24", "-r", "1", "-o", "json", "-m"])
        .arg(model.path());
    let records: Vec<serde_json::Value> =
        serde_json::from_str(&stdout_of(bench.arg("-md").arg(model.path()))).unwrap();
    let prompts = Vec::from_iter(records.chunk_by(|a, b| a["prompt"] == b["prompt"]));
    assert_eq!(prompts.len(), 4);
    for records in prompts {
        let [plain, fixed @ .., controlled] = records else { panic!("{records:?}") };
        assert!(
            plain["draft_n"] == 0 && controlled["depth"].is_null() && controlled["n_gen"] == plain["n_gen"]
        );
        // The model drafts for itself, so nearly all that it drafts is right.
        let count = |name: &str| fixed.iter().map(|record| record[name].as_u64().unwrap()).sum::<u64>();
        assert!(10 * count("draft_n_accepted") > 7 * count("draft_n"), "{fixed:?}");
    }
}
