//! The forward pass's ranges and batches, and the memory plan.

use ettin_formats::{Checkpoint, Tensor, safetensors};
use ettin_model::{Blueprint, MemoryPlan, Model, ModelSpec, Options};
use ettin_ops::reference::ReferenceDevice;
use ettin_ops::{Batch, CacheType, Phase, Row};
use ettin_testkit::Tiny;
use tempfile::TempDir;

const VOCAB: usize = Tiny::VOCAB_SIZE;

fn folder_of(model: &Tiny) -> TempDir {
    let folder = TempDir::new().unwrap();
    model.write_folder(folder.path());
    folder
}

fn load(folder: &TempDir) -> Model {
    let checkpoint = Checkpoint::open(folder).unwrap();
    let options = Options { context_len: Some(128), sequences: 2, wanted_rows: 100, ..Options::default() };
    Model::load(&Blueprint::new(&checkpoint).unwrap(), &options, Box::new(ReferenceDevice::default()))
        .unwrap()
}

fn spec_of(model: &Tiny) -> ModelSpec {
    ModelSpec::read(&Checkpoint::open(folder_of(model).path()).unwrap()).unwrap()
}

fn rows(positions: std::ops::Range<usize>, wanted: fn(usize) -> bool) -> impl Iterator<Item = Row> {
    positions.map(move |at| Row::token((at * 31 % VOCAB) as u32, at, wanted(at)))
}

fn prefill(len: usize, wanted: fn(usize) -> bool) -> Batch {
    let mut batch = Batch::default();
    batch.push_run(Phase::Prefill, 0, &[0, 1], rows(0..len, wanted));
    batch
}

#[test]
fn a_pass_split_between_two_models_equals_a_whole_one() {
    let folder = folder_of(&Tiny::qwen3());
    let batch = prefill(9, |at| at % 4 == 0);
    let whole = load(&folder).forward(&batch).unwrap().to_vec();
    assert_eq!(whole.len(), 3 * VOCAB);
    for cut in [1, 2] {
        let (mut first, mut second) = (load(&folder), load(&folder));
        let residual = first.forward_layers(&batch, 0..cut, None).unwrap();
        assert_eq!(residual.len(), 9 * 192);
        assert_eq!(second.forward_layers(&batch, cut..3, Some(residual)).unwrap(), whole);
    }
}

#[test]
fn a_ragged_batch_over_scattered_pages_gives_each_sequence_its_own_logits() {
    let folder = folder_of(&Tiny::llama());
    let alone = load(&folder).forward(&prefill(70, |_| true)).unwrap().to_vec();
    let row = |at: usize| &alone[at * VOCAB..][..VOCAB];

    let (mut model, mut batch) = (load(&folder), Batch::default());
    batch.push_run(Phase::Prefill, 0, &[3], rows(0..60, |_| false));
    assert_eq!(model.forward(&batch).unwrap(), [0.0; 0]);
    batch.clear();
    batch.push_run(Phase::Prefill, 0, &[2], rows(0..5, |at| at == 3));
    batch.push_run(Phase::Prefill, 60, &[3, 0], rows(60..70, |at| at == 61 || at == 69));
    assert_eq!(model.forward(&batch).unwrap(), [row(3), row(61), row(69)].concat());
}

#[test]
fn a_step_outside_the_plan_is_an_error() {
    let mut model = load(&folder_of(&Tiny::llama()));
    assert!(model.forward(&Batch::default()).is_err());
    assert!(model.forward(&prefill(101, |_| true)).is_err());
    assert!(model.forward_layers(&prefill(1, |_| true), 2..4, None).is_err());
}

#[test]
fn a_tied_model_uses_a_stored_head_and_otherwise_counts_its_table_once() {
    let folder = folder_of(&Tiny::qwen2());
    let read = || {
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let blueprint = Blueprint::new(&checkpoint).unwrap();
        (blueprint.spec().tied_head, blueprint.plan(&Options::default()).unwrap().weight_bytes)
    };
    let (tied, tied_bytes) = read();
    let head = Tensor::from_f32("lm_head.weight", &[VOCAB, 192], &vec![0.0; VOCAB * 192]);
    safetensors::write(&folder.path().join("head.safetensors"), &[head]).unwrap();
    assert!(tied);
    assert_eq!(read(), (false, tied_bytes + VOCAB * 192 * 4));
}

#[test]
fn yarn_stretches_the_default_context() {
    let mut model = Tiny::qwen3();
    model.config["max_position_embeddings"] = 128.into();
    assert_eq!(spec_of(&model).context_len, 512);
}

#[test]
fn the_plan_counts_the_cache_and_keeps_a_wide_model_s_activations_small() {
    let mut spec = spec_of(&Tiny::llama());
    let plan = MemoryPlan::new(&spec, 0, &Options::default()).unwrap();
    assert_eq!((plan.context_len, plan.step_rows), (512, 512));
    assert_eq!(plan.state_bytes(), 512 * 3 * 2 * 64 * 2);
    assert_eq!(plan.buffer_bytes(), 4 * (512 * (3 * 192 + 2 * 64 + 2 * 288) + VOCAB));

    let options =
        Options { context_len: Some(65), sequences: 3, cache_type: CacheType::F32, ..Options::default() };
    assert_eq!(MemoryPlan::new(&spec, 0, &options).unwrap().state_bytes(), 3 * 128 * 3 * 2 * 64 * 4);

    // The widths of Llama 3.1 405B.
    (spec.hidden_size, spec.vocab_size) = (16384, 128_256);
    for layer in &mut spec.layers {
        (layer.attention.query_heads, layer.attention.kv_heads, layer.attention.head_width) = (128, 8, 128);
        layer.mlp.width = 53248;
    }
    let plan = MemoryPlan::new(&spec, 0, &Options::default()).unwrap();
    assert!(plan.step_rows == 64 && plan.buffer_bytes() < 64 << 20, "{}", plan.step_rows);
}

#[test]
fn a_dual_chunk_config_keeps_its_original_context() {
    let mut model = Tiny::qwen2();
    model.config["dual_chunk_attention_config"]["original_max_position_embeddings"] = 100.into();
    assert_eq!(spec_of(&model).context_len, 100);
}
