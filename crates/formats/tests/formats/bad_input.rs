//! Damaged files get one line, without a panic or a large allocation.

use std::fs;
use std::path::PathBuf;

use ettin_formats::{BlockType, Checkpoint, Dtype, Result, Tensor, gguf, safetensors};
use tempfile::TempDir;

use crate::memory::with_peak;
use crate::support::{assert_refused, exl3_layer, filled, safetensors_bytes, scratch, zeros};

/// A file that is rewritten and opened many times.
struct Subject {
    _folder: TempDir,
    path: PathBuf,
}

impl Subject {
    fn new(name: &str) -> Self {
        let folder = scratch();
        Self { path: folder.path().join(name), _folder: folder }
    }

    fn open(&self, bytes: &[u8]) -> Result<Checkpoint> {
        fs::write(&self.path, bytes).unwrap();
        let (result, peak) = with_peak(|| Checkpoint::open(&self.path));
        assert!(peak < 1 << 20, "opening took {peak} bytes");
        result
    }

    #[track_caller]
    fn refuses(&self, bytes: &[u8], cause: &str) {
        assert_refused(self.open(bytes), &[self.path.to_str().unwrap(), cause]);
    }
}

fn sample_gguf() -> (Subject, Vec<u8>) {
    let (subject, mut writer) = (Subject::new("model.gguf"), gguf::Writer::default());
    writer.set("general.alignment", 32u32).set("name", "x").set("flag", true).set("eps", 0.5f32);
    writer.set("tokens", vec!["a", "bc"]).set("types", vec![1, 2]);
    writer.add(Tensor::new("p.weight", BlockType::Q4_0, &[2, 32], BlockType::Q4_0.random(64, 0)));
    writer.add(filled("q.weight", &[8], 1.0)).write(&subject.path).unwrap();
    let bytes = fs::read(&subject.path).unwrap();
    (subject, bytes)
}

fn sample_safetensors() -> (Subject, Vec<u8>) {
    let (subject, (_, mut tensors)) = (Subject::new("model.safetensors"), exl3_layer(2, 32, 2));
    tensors.extend([
        zeros("f.weight", Dtype::F8_E4M3, &[2, 32]),
        filled("f.weight_scale_inv", &[1, 1], 1.0),
        zeros("m.weight", Dtype::U8, &[2, 16]),
        zeros("m.weight_scale", Dtype::U8, &[2, 1]),
        zeros("t.trellis", Dtype::I16, &[2, 17]),
        zeros("t.signs", Dtype::F16, &[1, 256]),
    ]);
    safetensors::write(&subject.path, &tensors).unwrap();
    let bytes = fs::read(&subject.path).unwrap();
    (subject, bytes)
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    for (subject, bytes) in [sample_gguf(), sample_safetensors()] {
        subject.open(&bytes).unwrap();
        (1..bytes.len()).for_each(|len| subject.refuses(&bytes[..len], "truncated"));
    }
}

/// Reads all that a model could, and returns how many matrices decoded.
fn read_everything(checkpoint: &Checkpoint) -> usize {
    if let Some(metadata) = checkpoint.gguf() {
        for (key, value) in metadata.iter() {
            let _ = (value.to_string(), metadata.strings(key), metadata.ints(key), metadata.u64(key));
        }
    }
    for tensor in checkpoint.tensors() {
        let _ = (tensor.to_f32(), checkpoint.vector(&tensor.name, 8));
    }
    let matrices =
        ["p", "f", "m", "t"].into_iter().filter_map(|prefix| checkpoint.matrix(prefix, 2, 32).ok());
    matrices.filter(|matrix| matrix.to_f32().len() == 64).count()
}

#[test]
fn a_mutated_header_is_refused_or_safe_to_read() {
    let mut rng = fastrand::Rng::with_seed(1);
    for ((subject, original), matrices) in [(sample_gguf(), 1), (sample_safetensors(), 4)] {
        let intact = subject.open(&original).unwrap();
        assert_eq!(read_everything(&intact), matrices);
        let header_len =
            original.len() - intact.tensors().iter().map(|tensor| tensor.data.len()).sum::<usize>();
        drop(intact);

        let (mut opened, mut refused) = (0, 0);
        for _ in 0..5000 {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..=2) {
                let at = rng.usize(..header_len);
                match rng.u8(..4) {
                    0 => bytes[at] ^= 1 << rng.u8(..8),
                    1 => bytes[at] = rng.u8(b'0'..=b'9'),
                    2 => bytes[at] = rng.u8(..44),
                    _ => bytes[at..at + 8].copy_from_slice(&(u64::MAX >> rng.u8(..64)).to_le_bytes()),
                }
            }
            match subject.open(&bytes) {
                Ok(checkpoint) => opened += usize::from(read_everything(&checkpoint) > 0),
                error => {
                    assert_refused(error, &[subject.path.to_str().unwrap()]);
                    refused += 1;
                }
            }
        }
        assert!(opened > 100 && refused > 100, "{opened} opened, {refused} refused");
    }
}

#[test]
fn failed_downloads_are_recognised() {
    for name in ["model.gguf", "model.safetensors"] {
        let subject = Subject::new(name);
        subject.refuses(b"", "is empty");
        subject
            .refuses(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull");
        subject.refuses(b"\n<!DOCTYPE html>\n<html><title>404</title></html>", "HTML page");
        subject.refuses(&[0; 4096], "unfinished download");
        subject.refuses(b"Entry not found", "is not a");
    }
    Subject::new("model.safetensors").refuses(&sample_gguf().1, "is a GGUF file");
}

#[test]
fn each_fault_in_a_gguf_header_is_named() {
    let (subject, original) = sample_gguf();
    let after =
        |text: &str| original.windows(text.len()).position(|w| w == text.as_bytes()).unwrap() + text.len();
    let (tokens, p, q) = (after("tokens"), after("p.weight"), after("q.weight"));
    let huge = (1u64 << 62).to_le_bytes();
    let cases: [(usize, &[u8], &str); 24] = [
        (0, b"ggjt", "is not a GGUF file"),
        (4, &[1], "version 1"),
        (4, &[4], "version 4"),
        (4, &[0, 0, 0, 3], "big-endian"),
        (8, &huge, "4611686018427387904 tensors"),
        (8, &1_000_000u64.to_le_bytes(), "corrupt"),
        (16, &huge, "metadata keys"),
        (24, &huge, "bytes in a metadata key"),
        (after("general.alignment") + 4, &[0], "general.alignment is 0"),
        (after("general.alignment") + 4, &[24], "general.alignment is 24"),
        (after("flag"), &[13], "flag has the unknown type 13"),
        (after("flag") + 4, &[2], "flag is invalid"),
        (after("flag") - 4, b"name", "name is listed twice"),
        (after("name") + 4, &huge, "bytes in name"),
        (after("name") + 12, &[0xFF], "name is not valid UTF-8"),
        (tokens + 4, &[9], "nested arrays"),
        (tokens + 8, &huge, "elements in tokens"),
        (p, &[5], "5 dimensions"),
        (p + 4, &[33], "[2, 33], impossible in Q4_0"),
        (p + 12, &huge, "impossible in Q4_0"),
        (p + 20, &[34], "p.weight has the unsupported type TQ1_0"),
        (p + 20, &[200], "p.weight has the unknown type 200"),
        (q + 16, &[32], "q.weight is at offset 32, expected 64"),
        (q - 8, b"p", "p.weight is listed twice"),
    ];
    for (at, patch, cause) in cases {
        let mut bytes = original.clone();
        bytes[at..at + patch.len()].copy_from_slice(patch);
        subject.refuses(&bytes, cause);
    }
}

#[test]
fn each_fault_in_a_safetensors_header_is_named() {
    let subject = Subject::new("model.safetensors");
    let entry = |name: &str, dtype: &str, shape: &str, offsets: &str| {
        format!(r#""{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{offsets}]}}"#)
    };
    let cases = [
        (entry("a", "F32", "3", "0,8"), "does not fit"),
        (entry("a", "F32", "2", "8,0"), "does not fit"),
        (entry("a", "F32", "4611686018427387906", "0,8"), "does not fit"),
        (entry("a", "F32", "4294967296,4294967296,0", "0,0"), "does not fit"),
        (entry("a", "F32", "2", "8,16"), "8 bytes past the end"),
        (entry("a", "F32", "1", "0,4"), "4 bytes follow the last tensor"),
        (entry("a", "F32", "-2", "0,8"), "invalid safetensors header"),
        (entry("a", "F32", &("1,".repeat(500_000) + "2"), "0,8"), "more than 8 dimensions"),
        (entry("a", "F7", "2", "0,8"), "unknown type F7"),
        (entry(&r"\n\u001b".repeat(10_000), "F7", "2", "0,8"), "unknown type F7"),
        (entry("a", "F32", "1", "0,4") + "," + &entry("a", "F32", "1", "4,8"), "a is listed twice"),
        (entry("a", "F32", "2", "0,8") + "," + &entry("b", "F32", "1", "4,8"), "b overlaps"),
        (format!(r#""__metadata__":{}"#, "[".repeat(100_000)), "invalid safetensors header"),
    ];
    for (entries, cause) in cases {
        subject.refuses(&safetensors_bytes(&format!("{{{entries}}}"), 8), cause);
    }
    subject.refuses(&[&u64::MAX.to_le_bytes()[..], b"{}"].concat(), "claims 18446744073709551615 bytes");
}
