//! `ettin eval`.

mod errors;
mod llama;
mod tiny;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ettin_testkit::{Storage, Tiny, stdout_of};
use serde_json::Value;
use tempfile::TempDir;

/// A working folder with `text`, and with one tiny model as `base` and, in FP8, as `fp8`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        Tiny::qwen3().write_folder(&desk.path("base"));
        Tiny { storage: Storage::Fp8, ..Tiny::qwen3() }.write_folder(&desk.path("fp8"));
        let lines = (0..12).map(|line| format!("Line {line} of the text is <|im_end|> and café.\n"));
        desk.write("text", lines.collect::<String>());
        desk
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The hub is only ever the cache in this folder.
    fn ettin(&self, words: &str) -> Command {
        let mut command = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
        command.current_dir(&self.0).env("TMPDIR", self.0.path()).args(words.split(' '));
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path("hub"));
        command
    }

    fn json(&self, options: &str) -> Value {
        serde_json::from_str(&stdout_of(&mut self.ettin(&format!("eval {options} -o json")))).unwrap()
    }
}

fn number(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or_else(|| panic!("{key} is not in {report}"))
}
