//! Folders of safetensors files, and their side files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ettin_formats::exl3::Linear;
use ettin_formats::{BlockType, Checkpoint, Matrix, Overlay, Tensor, gguf, safetensors};

use crate::support::{assert_refused, exl3_layer, filled, scratch, zeros};

fn write(folder: &Path, file: &str, tensor: &str, value: f32) {
    safetensors::write(&folder.join(file), &[filled(tensor, &[1], value)]).unwrap();
}

fn names(checkpoint: &Checkpoint) -> Vec<&str> {
    checkpoint.tensors().iter().map(|tensor| &*tensor.name).collect()
}

#[test]
fn every_top_level_file_is_opened_and_the_last_name_wins() {
    let folder = scratch();
    let root = folder.path();
    write(root, "zz-overlay.safetensors", "a", 3.0);
    write(root, "model.safetensors", "a", 1.0);
    write(root, "mtp.safetensors", "b", 2.0);
    fs::create_dir(root.join("drafter")).unwrap();
    write(root, "drafter/model.safetensors", "c", 4.0);
    fs::write(root.join("._model.safetensors"), "resource fork").unwrap();
    fs::write(root.join("model.safetensors.index.json"), r#"{"weight_map": {"a": "model.safetensors"}}"#)
        .unwrap();

    for path in [root, &root.join("mtp.safetensors")] {
        let checkpoint = Checkpoint::open(path).unwrap();
        assert_eq!((checkpoint.path(), checkpoint.folder(), checkpoint.files().len()), (path, Some(root), 3));
        assert_eq!(names(&checkpoint), ["a", "b"]);
        assert_eq!(checkpoint.vector("a", 1).unwrap(), [3.0]);
        let (file, replaced) = (root.join("zz-overlay.safetensors"), root.join("model.safetensors"));
        assert_eq!(checkpoint.overlays(), [Overlay { name: "a".into(), file, replaced }]);
    }
}

#[test]
fn a_pack_s_overlay_may_replace_only_some_tensors_of_a_layer() {
    let folder = scratch();
    let root = folder.path();
    let (layer, base) = exl3_layer(128, 128, 4);
    safetensors::write(&root.join("model-00001-of-00001.safetensors"), &base).unwrap();
    // Safetensors files under another extension or in a subfolder, whose names clash with the model's.
    for file in ["mtp_eh_proj.st", "drafter/model.safetensors", "vision/zz.safetensors"] {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        write(root, file, "p.suh", 9.0);
    }
    let open = |overlay: &[Tensor]| {
        safetensors::write(&root.join("zz-e2e-step120.safetensors"), overlay).unwrap();
        let checkpoint = Checkpoint::open(root).unwrap();
        assert_eq!((checkpoint.files().len(), checkpoint.overlays().len()), (2, overlay.len()));
        checkpoint.verify("p").and_then(|()| checkpoint.matrix("p", 128, 128))
    };

    let tuned = Linear { output_scales: [2.0; 128].into_iter().collect(), ..layer.clone() };
    assert_eq!(open(&[filled("p.svh", &[128], 2.0)]).unwrap().to_f32(), Matrix::Exl3(tuned).to_f32());
    let (finer, tensors) = exl3_layer(128, 128, 6);
    let requantized = Linear { half_bits: 6, trellis: finer.trellis, ..layer };
    assert_eq!(open(&tensors[..1]).unwrap().to_f32(), Matrix::Exl3(requantized).to_f32());
    assert_refused(open(&[filled("p.svh", &[128], 1e6)]), &["zz-e2e-step120", "too large for F16"]);
}

#[test]
fn a_missing_shard_is_named() {
    let folder = scratch();
    let root = folder.path();
    write(root, "model-00001-of-00003.safetensors", "a", 1.0);
    write(root, "model-00003-of-00003.safetensors", "c", 1.0);
    assert_refused(Checkpoint::open(root), &["model-00002-of-00003.safetensors", "missing"]);
    write(root, "model-00002-of-00003.safetensors", "b", 1.0);
    assert_eq!(names(&Checkpoint::open(root).unwrap()), ["a", "b", "c"]);

    let index = root.join("model.safetensors.index.json");
    fs::write(&index, r#"{"metadata": {}, "weight_map": {"d": "extra.safetensors"}}"#).unwrap();
    assert_refused(Checkpoint::open(root), &["extra.safetensors", "missing"]);
    fs::write(&index, r#"{"weight_map": {"d": "#).unwrap();
    assert_refused(Checkpoint::open(root), &["model.safetensors.index.json", "invalid JSON"]);
}

#[test]
fn shards_may_be_numbered_from_zero() {
    let folder = scratch();
    write(folder.path(), "model-00000-of-00002.safetensors", "a", 1.0);
    assert_refused(Checkpoint::open(folder.path()), &["model-00001-of-00002.safetensors", "missing"]);
    write(folder.path(), "model-00001-of-00002.safetensors", "b", 1.0);
    assert_eq!(names(&Checkpoint::open(folder.path()).unwrap()), ["a", "b"]);
}

#[test]
fn a_cache_snapshot_of_links_opens() {
    let cache = scratch();
    let snapshot = cache.path().join("snapshot");
    fs::create_dir(&snapshot).unwrap();
    write(cache.path(), "blob1", "a", 1.0);
    fs::write(cache.path().join("blob2"), "{}").unwrap();
    symlink("../blob1", snapshot.join("model.safetensors")).unwrap();
    symlink("../blob2", snapshot.join("config.json")).unwrap();
    symlink("../blob3", snapshot.join("tokenizer.json")).unwrap();

    let checkpoint = Checkpoint::open(snapshot.join("model.safetensors")).unwrap();
    assert_eq!(checkpoint.json("config.json").unwrap(), Some(serde_json::json!({})));
    assert_refused(checkpoint.text("tokenizer.json"), &["tokenizer.json", "cannot be read"]);
    symlink("../blob4", snapshot.join("mtp.safetensors")).unwrap();
    assert_refused(Checkpoint::open(&snapshot), &["mtp.safetensors", "cannot be read"]);
}

#[test]
fn a_checkpoint_wins_over_a_gguf_file_converted_beside_it() {
    let folder = scratch();
    fs::write(folder.path().join("config.json"), "{}").unwrap();
    gguf::Writer::default().write(&folder.path().join("model-f16.gguf")).unwrap();
    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    assert!(checkpoint.gguf().is_some() && checkpoint.json("config.json").unwrap().is_none());
    write(folder.path(), "model.safetensors", "a", 1.0);
    assert!(Checkpoint::open(folder.path()).unwrap().gguf().is_none());
}

#[test]
fn a_folder_without_a_model_says_what_to_do() {
    let folder = scratch();
    assert_refused(Checkpoint::open(folder.path().join("absent")), &["absent", "cannot be read"]);
    assert_refused(Checkpoint::open(folder.path()), &["holds no .gguf model"]);
    fs::create_dir(folder.path().join("UD-Q4_K_XL")).unwrap();
    assert_refused(Checkpoint::open(folder.path()), &["subfolder (UD-Q4_K_XL)"]);
    fs::write(folder.path().join("pytorch_model.bin"), "PK").unwrap();
    assert_refused(Checkpoint::open(folder.path()), &["convert its PyTorch files"]);
}

#[test]
fn side_files_are_read_as_users_save_them() {
    let folder = scratch();
    write(folder.path(), "model.safetensors", "a", 1.0);
    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    let path = folder.path().join("side.json");
    let json = |contents: &[u8]| {
        fs::write(&path, contents).unwrap();
        checkpoint.json("side.json")
    };
    assert_eq!(checkpoint.json("side.json").unwrap(), None);
    assert_eq!(json("\u{feff}{\r\n\"a\": 1}".as_bytes()).unwrap().unwrap()["a"], 1);
    assert_eq!(checkpoint.text("side.json").unwrap().unwrap(), "{\r\n\"a\": 1}");
    assert_refused(json(b"{\n\"limit\": [0.0, Infinity]}"), &["side.json", "line 2", "no Infinity or NaN"]);
    assert_refused(json(b"version https://git-lfs.github.com/spec/v1\n"), &["side.json", "Git LFS"]);
    assert_refused(json(b"\xFF\xFE{\0}\0"), &["not UTF-8"]);
    assert_refused(json(&[b'['; 100_000]), &["recursion limit"]);
    fs::File::create(&path).unwrap().set_len(1 << 30).unwrap();
    assert_refused(checkpoint.text("side.json"), &["1073741824 bytes"]);
}

#[test]
fn writing_refuses_what_could_not_be_read_back() {
    let folder = scratch();
    let write = |tensors: &[Tensor]| safetensors::write(&folder.path().join("out"), tensors);
    assert_refused(write(&[zeros("a", BlockType::Q8_0.into(), &[32])]), &["cannot hold a"]);
    assert_refused(write(&[filled("a", &[1], 1.0), filled("a", &[1], 2.0)]), &["twice"]);
    assert_refused(safetensors::write(&folder.path().join("no/out"), &[]), &["no/out", "cannot be written"]);
}
