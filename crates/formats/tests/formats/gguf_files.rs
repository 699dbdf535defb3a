//! GGUF metadata and split sets.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ettin_formats::gguf::Writer;
use ettin_formats::{BlockType, Checkpoint, Tensor};
use ettin_testkit::outside;

use crate::support::{assert_refused, committed, filled, scratch};

fn contents(checkpoint: &Checkpoint) -> Vec<(&str, &str, &[usize], &[u8])> {
    checkpoint.tensors().iter().map(|t| (&*t.name, t.dtype.name(), &*t.shape, &*t.data)).collect()
}

/// Checks the metadata that scripts/make_block_vectors.py writes.
fn check_metadata(checkpoint: &Checkpoint) {
    let metadata = checkpoint.gguf().unwrap();
    let integers = [
        ("u8", 200),
        ("i8", -100),
        ("u16", 60_000),
        ("i16", -30_000),
        ("u32", 4_000_000_000),
        ("i32", -2_000_000_000),
        ("u64", u64::MAX.into()),
        ("i64", i64::MIN.into()),
    ];
    for (key, expected) in integers {
        assert_eq!(metadata.get(key).unwrap().as_integer(), Some(expected));
    }
    assert_eq!(metadata.u64("u16").unwrap(), Some(60_000));
    assert_eq!(["f32", "f64", "u8"].map(|key| metadata.f32(key).unwrap().unwrap()), [0.25, -1.5, 200.0]);
    assert_eq!(metadata.bool("bool").unwrap(), Some(true));
    assert_eq!(metadata.string("general.architecture").unwrap(), Some("vectors"));
    assert_eq!(metadata.strings("strings").unwrap().unwrap(), ["a", "", "\u{e9}\n"]);
    assert_eq!(metadata.ints("ints").unwrap().unwrap(), [1, -2, 3]);
    assert_eq!(metadata.u64("absent").unwrap(), None);

    assert_refused(metadata.u64("i8"), &[".gguf", "i8 is the i8 -100, expected a non-negative integer"]);
    assert_refused(metadata.u64("f32"), &["f32 is the f32 0.25"]);
    assert_refused(metadata.f32("general.architecture"), &["general.architecture is a string"]);
    assert_refused(metadata.string("bool"), &["expected a string"]);
    assert_refused(metadata.bool("u8"), &["expected true or false"]);
    assert_refused(metadata.strings("ints"), &["ints is the array [3 x i32]"]);
    assert_refused(metadata.ints("strings"), &["strings is the array [3 x string]"]);
}

#[test]
fn a_file_from_gguf_py_reads_and_survives_rewriting() {
    let original = Checkpoint::open(committed("blocks.gguf")).unwrap();
    check_metadata(&original);
    let listed = ["int8", "int16", "int32", "int64", "float64"].map(|name| original.tensor(name).unwrap());
    assert_eq!(listed.map(|tensor| tensor.dtype.name()), ["I8", "I16", "I32", "I64", "F64"]);
    assert_eq!(listed[0].shape, [2, 3]);
    assert_refused(original.vector("int8", 6), &["int8"]);

    let (folder, mut writer) = (scratch(), Writer::default());
    for (key, value) in original.gguf().unwrap().iter() {
        writer.set(key, value.clone());
    }
    for tensor in original.tensors() {
        writer.add(tensor.clone());
    }
    writer.set("strings", vec!["a", "", "\u{e9}\n"]).set("ints", vec![1, -2, 3]);
    writer.write(&folder.path().join("copy.gguf")).unwrap();
    let copy = Checkpoint::open(folder.path()).unwrap();
    check_metadata(&copy);
    assert_eq!(contents(&copy), contents(&original));
}

fn shard_path(folder: &Path, number: u16) -> PathBuf {
    folder.join(format!("my-model-{number:05}-of-00003.gguf"))
}

fn shard(index: u16, tensors: &[&str]) -> Writer {
    let mut writer = Writer::default();
    writer.set("split.no", index).set("split.count", 3u16).set("split.tensors.count", 2);
    for name in tensors {
        writer.add(filled(name, &[2], index.into()));
    }
    writer
}

fn write_set(folder: &Path) {
    shard(0, &[]).set("general.name", "mine").write(&shard_path(folder, 1)).unwrap();
    shard(1, &["a"]).write(&shard_path(folder, 2)).unwrap();
    shard(2, &["b"]).write(&shard_path(folder, 3)).unwrap();
}

#[test]
fn a_split_set_opens_from_any_shard_or_its_folder() {
    let folder = scratch();
    write_set(folder.path());
    for companion in ["mmproj-F16.gguf", "imatrix_unsloth.gguf", "my-model.imatrix.gguf", "mtp-Q8_0.gguf"] {
        Writer::default().write(&folder.path().join(companion)).unwrap();
    }
    let shards = [1, 2, 3].map(|number| shard_path(folder.path(), number));
    for path in shards.iter().map(PathBuf::as_path).chain([folder.path()]) {
        let checkpoint = Checkpoint::open(path).unwrap();
        assert_eq!(checkpoint.files(), shards);
        assert_eq!(checkpoint.gguf().unwrap().string("general.name").unwrap(), Some("mine"));
        assert_eq!(checkpoint.vector("b", 2).unwrap(), [2.0; 2]);
    }
    Writer::default().write(&folder.path().join("other-imatrix-Q4_0.gguf")).unwrap();
    let listed = "2 GGUF models (my-model-00001-of-00003.gguf, other-imatrix-Q4_0.gguf)";
    assert_refused(Checkpoint::open(folder.path()), &[listed]);
}

#[test]
fn an_incomplete_or_mixed_set_is_refused() {
    let folder = scratch();
    let root = folder.path();
    let with_third = |writer: &Writer| {
        write_set(root);
        writer.write(&shard_path(root, 3)).unwrap();
        Checkpoint::open(root)
    };
    assert_refused(with_third(&shard(1, &["b"])), &["00003-of-00003.gguf", "shard 2 of 3"]);
    assert_refused(with_third(shard(2, &["b"]).set("split.count", 4u16)), &["shard 3 of 4"]);
    assert_refused(with_third(shard(2, &["b"]).set("split.tensors.count", 9)), &["split.tensors.count"]);
    assert_refused(with_third(&shard(2, &[])), &["hold 1 tensors, expected 2"]);
    assert_refused(with_third(&shard(2, &["a"])), &["00003-of-00003.gguf", "a is listed twice"]);

    write_set(root);
    fs::rename(shard_path(root, 1), root.join("renamed")).unwrap();
    assert_refused(Checkpoint::open(root), &["my-model-00001-of-00003.gguf", "shard 1 of 3 is missing"]);
    assert_refused(Checkpoint::open(shard_path(root, 2)), &["my-model-00001-of-00003.gguf", "missing"]);
    assert_refused(Checkpoint::open(root.join("renamed")), &["renamed", "NAME-00001-of-00003.gguf"]);
}

#[test]
fn llama_cpp_splits_and_merges_our_file_and_we_read_both() {
    let Some(programs) = outside("ETTIN_TEST_LLAMA_BIN") else { return };
    let (folder, mut writer) = (scratch(), Writer::default());
    writer.set("general.architecture", "llama").set("tokenizer.ggml.tokens", vec!["a", "b"]);
    for block_type in [BlockType::F32, BlockType::Q4_0, BlockType::Q6_K, BlockType::IQ1_M, BlockType::MXFP4] {
        writer.add(Tensor::new(block_type.name(), block_type, &[3, 256], block_type.random(3 * 256, 0)));
    }
    writer.write(&folder.path().join("whole.gguf")).unwrap();
    let run = |args: &[&str]| {
        let program = programs.join("llama-gguf-split");
        let output = Command::new(program).args(args).current_dir(folder.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    run(&["--split-max-tensors", "2", "--no-tensor-first-split", "whole.gguf", "part"]);
    run(&["--merge", "part-00001-of-00004.gguf", "merged.gguf"]);

    let open = |name: &str| Checkpoint::open(folder.path().join(name)).unwrap();
    for (name, files) in [("part-00003-of-00004.gguf", 4), ("merged.gguf", 1)] {
        let checkpoint = open(name);
        assert_eq!(checkpoint.files().len(), files);
        assert_eq!(checkpoint.gguf().unwrap().strings("tokenizer.ggml.tokens").unwrap().unwrap(), ["a", "b"]);
        assert_eq!(contents(&checkpoint), contents(&open("whole.gguf")));
    }
}
