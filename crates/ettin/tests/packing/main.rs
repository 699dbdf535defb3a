//! `ettin quantize` and `ettin splice`.

mod quantize;
mod splice;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ettin_formats::{Checkpoint, safetensors};
use ettin_testkit::{Tiny, scaled, stdout_of};
use tempfile::TempDir;

/// The layer whose attention adds next to nothing.
const IDLE_LAYER: usize = 1;

/// A working folder with `text`, and a tiny checkpoint as `source`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(TempDir::with_prefix("modèle d'essai ").unwrap());
        desk.write_model("source", &Tiny::qwen2(), (&format!("layers.{IDLE_LAYER}.self_attn.o_proj"), 0.01));
        desk.write(
            "text",
            String::from_iter((0..40).map(|line| format!("Line {} of the café's text.\n", line * 37))),
        );
        desk
    }

    /// With one module's weights multiplied.
    fn write_model(&self, name: &str, model: &Tiny, (module, factor): (&str, f32)) {
        model.write_folder(&self.path(name));
        let mut tensors = model.tensors();
        let changed = tensors.iter_mut().find(|own| own.name == format!("model.{module}.weight")).unwrap();
        *changed = scaled(changed, factor);
        safetensors::write(&self.path(name).join("model.safetensors"), &tensors).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = self.path(folder).read_dir().unwrap().map(Result::unwrap);
        entries.map(|own| (own.file_name().into_string().unwrap(), fs::read(own.path()).unwrap())).collect()
    }

    fn size(&self, folder: &str) -> usize {
        self.files(folder).values().map(Vec::len).sum()
    }

    fn ettin(&self, words: &str) -> Command {
        let mut command = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
        command.current_dir(&self.0).args(words.split(' '));
        command
    }

    fn run(&self, words: &str) -> String {
        stdout_of(&mut self.ettin(words))
    }

    /// A pack that is floats but for what `recipe` pins, and so is quick to make.
    fn pinned(&self, source: &str, recipe: &str, out: &str) {
        self.write("pins", format!("layers = 16\nhead = 16\n{recipe}"));
        self.run(&format!("quantize -m {source} -f text --cal-cols 64 --recipe pins --out {out}"));
    }

    fn assert_refused(&self, words: &str, cause: &str) {
        let output = self.ettin(words).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        let last = errors.lines().last().unwrap_or_default();
        assert!(
            output.status.code() == Some(1) && last.starts_with("error: ") && last.contains(cause),
            "{words}: {errors}"
        );
    }

    /// The rate of a layer's output projection.
    fn output_bits(&self, pack: &str, layer: usize) -> f32 {
        let pack = Checkpoint::open(self.path(pack)).unwrap();
        pack.tensor(&format!("model.layers.{layer}.self_attn.o_proj.trellis")).unwrap().shape[2] as f32 / 16.0
    }
}
