//! The memory guard, as a user meets it.
#![cfg(target_os = "linux")]

#[path = "../../model/tests/full_size/listing.rs"]
mod listing;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ettin_testkit::{Tiny, stdout_of};
use listing::Listing;

fn ettin(command: &str, model: &Path, options: &str) -> Command {
    let mut ettin = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
    ettin.args([command, "-m"]).arg(model).args(options.split_whitespace());
    ettin
}

fn log_of(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(status) && (status == 0 || log.lines().count() == 1), "{log}");
    log
}

#[track_caller]
fn number_after(text: &str, words: &str) -> f64 {
    let (_, rest) = text.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {text}"));
    rest.split([' ', ',', '\n']).next().unwrap().parse().unwrap()
}

#[test]
fn a_full_size_model_is_refused_quickly_with_what_would_fit() {
    let Some(listing) = Listing::read("glm-5.3-flash", "config.json", "tensors.tsv") else { return };
    let (folder, started) = (listing.write(), Instant::now());
    let log = log_of(&mut ettin("bench", folder.path(), "--memory 110"), 1);
    // Generous, for a busy machine: even reading 328 GB of holes takes minutes.
    assert!(started.elapsed() < Duration::from_secs(20));
    assert!(log.contains(folder.path().to_str().unwrap()) && log.contains("budget of 110.00 GiB"), "{log}");
    let needed = number_after(&log, "it needs ");
    assert!((290.0..306.0).contains(&needed), "{log}");
    assert!((number_after(&log, "GiB, ") - (needed - 110.0)).abs() < 0.02, "{log}");
    assert!((108.0..110.0).contains(&number_after(&log, "use a file with at most ")), "{log}");
    assert!(
        stdout_of(&mut ettin("inspect", folder.path(), "--memory 110")).contains("does not fit in memory")
    );
}

#[test]
fn the_default_context_is_the_longest_that_fits_and_a_refusal_s_advice_works() {
    let folder = Tiny::mimo().folder();
    let run = |options: &str, status| {
        log_of(&mut ettin("run", folder.path(), &format!("-p hi -n 1 -ub 64 {options}")), status)
    };
    let log = run("--memory 0.5", 0);
    assert!(
        log.contains("budget 512.00 MiB") && (511.0..=512.0).contains(&number_after(&log, "plan ")),
        "{log}"
    );
    let longest = number_after(&log, ", with ");
    let asked = format!("--memory 0.5 -c {}", 1.5 * longest);

    let refusal = run(&asked, 1);
    assert!(refusal.contains("or with -ctk q8_0 -ctv q8_0"), "{refusal}");
    run(&format!("{asked} -ctk q8_0 -ctv q8_0"), 0);
    // The process's own size varies a little from run to run.
    let advised = number_after(&refusal, "it fits with -c ");
    assert!(advised >= longest && advised < 1.5 * longest, "{refusal}");
    run(&format!("--memory 0.51 -c {advised}"), 0);

    assert!(run("-ctk q3_k", 1).contains("f32, f16, q8_0, q4_0"));
    assert!(run("--memory 0", 1).contains("GiB"));
}

#[test]
fn a_cache_is_committed_as_it_is_used() {
    for tiny in [Tiny::glm(), Tiny::mimo(), Tiny::flash_next()] {
        let folder = tiny.folder();
        let mut chat = ettin("run", folder.path(), "-n 4 -c 0 --memory 100");
        let mut chat =
            chat.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        writeln!(chat.stdin.as_ref().unwrap(), "{}", "a message ".repeat(10)).unwrap();
        chat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let status = fs::read_to_string(format!("/proc/{}/status", chat.id())).unwrap();
        let peak_kib: usize =
            status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();

        let mut log = BufReader::new(chat.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let plan = log.find(|line| line.starts_with("memory:")).unwrap();
        assert!(plan.contains("GiB (1048576 tokens, ") && peak_kib < 200 << 10, "{peak_kib} KiB; {plan}");
        drop(chat.stdin.take());
        assert!(chat.wait().unwrap().success());
    }
}

#[test]
fn an_overlay_is_reported_in_one_line() {
    let folder = Tiny::qwen3().folder();
    let root = folder.path();
    fs::create_dir(root.join("vision")).unwrap();
    for copy in ["zz-e2e-step120.safetensors", "mtp_eh_proj.st", "vision/model.safetensors"] {
        fs::copy(root.join("model.safetensors"), root.join(copy)).unwrap();
    }
    let log = log_of(&mut ettin("run", root, "-p hi -n 1"), 0);
    let [line] = log.lines().filter(|line| line.contains("overlay")).collect::<Vec<_>>()[..] else {
        panic!("{log}")
    };
    assert_eq!(number_after(line, "overlay: ") as usize, Tiny::qwen3().tensors().len());
    assert!(line.contains("from zz-e2e-step120.safetensors;"), "{line}");
}
