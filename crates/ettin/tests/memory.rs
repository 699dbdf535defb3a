//! Peak memory is at most the file, the cache and 200 MB. This test has a program to itself, because a
//! child's peak includes that of the parent that spawned it.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::process::{Command, Stdio};

use ettin_testkit::SmolLm2;

/// SmolLM2-360M's keys and values: 32 layers of 5 heads of 64, in F16.
const CACHE_BYTES_PER_TOKEN: u64 = 32 * 2 * 5 * 64 * 2;

/// The child's greatest resident size, in bytes.
fn peak_bytes(command: &mut Command) -> u64 {
    let id = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap().id() as libc::pid_t;
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, and `wait4` writes only to the two values that it is given.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::wait4(id, &mut status, 0, &mut usage), id);
        usage
    };
    assert_eq!(status, 0, "{command:?} failed");
    usage.ru_maxrss as u64 * 1024
}

#[test]
fn a_chat_takes_the_file_the_cache_in_use_and_200_mb() {
    let model = SmolLm2::M360;
    let (Some(checkpoint), Some(q8), Some(q4)) = (model.checkpoint(), model.gguf("Q8_0"), model.gguf("Q4_0"))
    else {
        return;
    };
    // More than a whole step of prefill. The context is the default, of which only this much is used.
    let (prompt, tokens) = (" one".repeat(520), 640);
    for (name, file) in [("BF16", checkpoint.join("model.safetensors")), ("Q8_0", q8), ("Q4_0", q4)] {
        let mut ettin = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
        let peak = peak_bytes(ettin.args(["run", "-n", "8", "-p", &prompt, "-m"]).arg(&file));
        let (file_bytes, cache_bytes) = (file.metadata().unwrap().len(), tokens * CACHE_BYTES_PER_TOKEN);
        let [peak_mb, file_mb, cache_mb] = [peak, file_bytes, cache_bytes].map(|bytes| bytes / 1_000_000);
        writeln!(
            std::io::stderr(),
            "peak memory, {name}: {peak_mb} MB for a file of {file_mb} and a cache of {cache_mb}"
        )
        .unwrap();
        assert!(peak > file_bytes / 2, "the weights were not measured");
        assert!(peak <= file_bytes + cache_bytes + 200_000_000, "{name}");
    }
}
