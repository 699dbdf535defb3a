//! Architectures on the reference device: their passes, their files and their refusals.

mod budget;
mod drafters;
mod layouts;
mod passes;
mod plan;
mod refusals;
mod split;

use std::fs;
use std::ops::Range;
use std::path::Path;

use ettin_formats::{Checkpoint, Tensor, safetensors};
use ettin_model::{Blueprint, Model, ModelSpec, Options};
use ettin_ops::reference::ReferenceDevice;
use ettin_ops::{Batch, CacheType, Past, Phase, Row};
use ettin_testkit::Tiny;
use serde_json::Value;
use tempfile::TempDir;

const VOCAB: usize = Tiny::VOCAB_SIZE;

fn folder_of(model: &Tiny) -> TempDir {
    let folder = TempDir::new().unwrap();
    model.write_folder(folder.path());
    folder
}

fn spec_of(model: &Tiny) -> ModelSpec {
    ModelSpec::read(&Checkpoint::open(folder_of(model).path()).unwrap()).unwrap()
}

/// With room for two sequences of two pages, and a snapshot.
fn try_load(path: &Path) -> ettin_model::Result<Model> {
    let checkpoint = Checkpoint::open(path)?;
    let options = Options {
        context_len: Some(128),
        spare_len: 128,
        sequences: 2,
        snapshots: 1,
        wanted_rows: 100,
        key_type: CacheType::F32,
        value_type: CacheType::F32,
        ..Options::default()
    };
    Model::load(&Blueprint::new(&checkpoint)?, &options, Box::new(ReferenceDevice::default()))
}

fn load(path: impl AsRef<Path>) -> Model {
    try_load(path.as_ref()).unwrap()
}

/// One sequence's tokens, and where it keeps its state.
#[derive(Clone, Copy)]
struct Sequence<'a> {
    tokens: &'a [u32],
    slot: usize,
    pages: &'a [u32],
}

impl<'a> Sequence<'a> {
    fn of(tokens: &'a [u32]) -> Self {
        Self { tokens, slot: 0, pages: &[0, 1] }
    }

    fn push(self, batch: &mut Batch, positions: Range<usize>, wanted: fn(usize) -> bool) {
        let Self { tokens, slot, pages } = self;
        let past = Past { len: positions.start, slot, pages, tokens: &tokens[..positions.start] };
        batch.push_run(Phase::Prefill, past, positions.map(|at| Row::token(tokens[at], at, wanted(at))));
    }

    fn batch(self, positions: Range<usize>, wanted: fn(usize) -> bool) -> Batch {
        let mut batch = Batch::default();
        self.push(&mut batch, positions, wanted);
        batch
    }
}

fn tokens(len: usize) -> Vec<u32> {
    (0..len).map(|at| (at * 31 % VOCAB) as u32).collect()
}

/// The part of a config that describes the language model.
fn text_config(config: &mut Value) -> &mut Value {
    if config.get("text_config").is_some() { &mut config["text_config"] } else { config }
}

/// A folder with `model`'s config and other tensors.
fn folder_with(model: &Tiny, tensors: &[Tensor]) -> TempDir {
    let folder = TempDir::new().unwrap();
    write_config(folder.path(), &model.config);
    safetensors::write(&folder.path().join("model.safetensors"), tensors).unwrap();
    folder
}

fn write_config(folder: &Path, config: &Value) {
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
}
