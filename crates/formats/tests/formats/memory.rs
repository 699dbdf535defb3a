//! What opening and decoding cost: allocations, resident pages and time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use ettin_formats::exl3::{Codebook, Linear, Table};
use ettin_formats::{BlockType, Bytes, Checkpoint, Matrix, gguf};

use crate::support::{committed, safetensors_bytes, scratch};

thread_local! {
    /// Bytes that this thread holds, and their peak, since the measurement began.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    let (held, peak) = HELD.get();
    HELD.set((held + bytes, peak.max(held + bytes)));
}

// SAFETY: every call is passed on unchanged to the system allocator, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The result of `work`, and the most heap memory that it held at once.
pub fn with_peak<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HELD.set((0, 0));
    let result = work();
    (result, HELD.get().1 as usize)
}

#[test]
fn decoding_a_row_allocates_nothing() {
    let blocks = Checkpoint::open(committed("blocks.gguf")).unwrap();
    let scaled = Checkpoint::open(committed("scaled")).unwrap();
    let mut matrices =
        BlockType::ALL.map(|block_type| blocks.matrix(block_type.name(), 2, 256).unwrap()).to_vec();
    matrices.extend([
        scaled.matrix("fp8", 129, 140).unwrap(),
        scaled.matrix("mxfp4", 2, 256).unwrap(),
        Matrix::Exl3(Linear::random(2, 100, 4, Codebook::Mcg, 0)),
        Matrix::Exl3Table(Table::random(2, 300, 4, 0)),
    ]);
    for matrix in matrices {
        let mut row = vec![0.0; matrix.cols()];
        assert_eq!(with_peak(|| matrix.decode_row(1, &mut row)).1, 0, "{}", matrix.format_name());
    }
}

#[test]
fn a_checkpoint_of_150_000_tensors_opens_quickly() {
    const TENSORS: usize = 150_000;
    let name =
        |i: usize| format!("model.language_model.layers.{}.mlp.experts.{}.gate_proj.trellis", i % 45, i / 45);
    let entry =
        |i| format!(r#""{}":{{"dtype":"U8","shape":[1,1,1],"data_offsets":[{i},{}]}}"#, name(i), i + 1);
    let object = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    let map = object((0..TENSORS).map(|i| format!(r#""{}":"model.safetensors""#, name(i))).collect());
    let header = object((0..TENSORS).map(entry).collect());
    let folder = scratch();
    fs::write(folder.path().join("model.safetensors"), safetensors_bytes(&header, TENSORS)).unwrap();
    fs::write(folder.path().join("model.safetensors.index.json"), format!(r#"{{"weight_map":{map}}}"#))
        .unwrap();

    let start = Instant::now();
    let (checkpoint, peak) = with_peak(|| Checkpoint::open(folder.path()).unwrap());
    let elapsed = start.elapsed();
    println!("{elapsed:?}, {peak} bytes at the peak, {} kept", HELD.get().0);
    assert!((0..TENSORS).all(|i| checkpoint.contains(&name(i))));
    // Generous, for a busy machine: anything quadratic takes minutes.
    assert!(elapsed < Duration::from_secs(10) && peak < 64 << 20, "{elapsed:?}, {peak} bytes");
}

#[test]
fn a_large_vocabulary_stays_in_the_file() {
    let folder = scratch();
    let tokens: Vec<String> = (0..250_000).map(|i| format!("token {i}")).collect();
    gguf::Writer::default().set("tokens", tokens.clone()).write(&folder.path().join("m.gguf")).unwrap();
    let (checkpoint, peak) = with_peak(|| Checkpoint::open(folder.path()).unwrap());
    assert!(peak < 64 << 10, "{peak} bytes");
    assert_eq!(checkpoint.gguf().unwrap().strings("tokens").unwrap().unwrap(), tokens);
}

#[test]
fn offsets_pass_4_gib() {
    let (folder, gap) = (scratch(), 5u64 << 30);
    let header = format!(
        r#"{{"a":{{"dtype":"U8","shape":[{gap}],"data_offsets":[0,{gap}]}},
            "b":{{"dtype":"F32","shape":[1],"data_offsets":[{gap},{}]}}}}"#,
        gap + 4
    );
    let start = safetensors_bytes(&header, 0);
    let sparse = fs::File::create(folder.path().join("model.safetensors")).unwrap();
    sparse.write_all_at(&start, 0).unwrap();
    sparse.write_all_at(&7f32.to_le_bytes(), start.len() as u64 + gap).unwrap();
    assert_eq!(Checkpoint::open(folder.path()).unwrap().vector("b", 1).unwrap(), [7.0]);
}

#[test]
fn releasing_owned_bytes_keeps_them() {
    let bytes = Bytes::from(vec![7; 1 << 20]).slice(1..1 << 19);
    bytes.release(0..bytes.len());
    assert!(bytes.iter().all(|&byte| byte == 7));
}

#[cfg(target_os = "linux")]
fn resident_kib(file: &std::path::Path) -> usize {
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let kib = |mapping: &str| -> usize {
        mapping.split_once("Rss:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    maps.split(file.to_str().unwrap()).skip(1).map(kib).reduce(|a, b| a + b).expect("the file is mapped")
}

#[cfg(target_os = "linux")]
#[test]
fn listing_a_layer_reads_none_of_it_and_a_table_stays_on_disk() {
    use ettin_formats::{Dtype, safetensors};

    use crate::support::{exl3_layer, filled, zeros};
    let folder = scratch();
    let path = folder.path().join("model.safetensors");
    let mut tensors = exl3_layer(256, 256, 4).1;
    tensors.extend([
        zeros("q.weight", Dtype::F8_E4M3, &[128, 128]),
        filled("q.weight_scale_inv", &[1, 1], 1.0),
        zeros("t.weight", Dtype::BF16, &[50_000, 160]),
    ]);
    safetensors::write(&path, &tensors).unwrap();
    let checkpoint = Checkpoint::open(&path).unwrap();
    assert!(checkpoint.matrix("p", 256, 256).is_ok() && checkpoint.matrix("q", 128, 128).is_ok());
    let table = checkpoint.ngram_table("t", 1, 160).unwrap();
    assert_eq!(resident_kib(&path), 0);

    // Reading scales maps parts of the tensors beside them too.
    checkpoint.verify("p").unwrap();
    assert_eq!(resident_kib(&path), 0);

    let rows = (10_000..40_000).step_by(997);
    rows.clone().for_each(|row| table.decode_row(row, 0, &mut [0.0; 160]));
    assert!(resident_kib(&path) > 0);
    rows.for_each(|row| table.release(row));
    assert_eq!(resident_kib(&path), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn headers_and_released_ranges_are_not_resident() {
    let folder = scratch();
    let path = folder.path().join("m.gguf");
    let resident_kib = || resident_kib(&path);
    let weights = crate::support::filled("a", &[1 << 20], 1.0);
    gguf::Writer::default().set("tokens", vec!["token"; 100_000]).add(weights.clone()).write(&path).unwrap();
    let checkpoint = Checkpoint::open(&path).unwrap();
    assert_eq!(resident_kib(), 0);

    let data = &checkpoint.tensor("a").unwrap().data;
    assert!(**data == *weights.data);
    let before = resident_kib();
    data.release(1..data.len() - 1);
    assert!(before - resident_kib() >= 4096, "{before} KiB, then {}", resident_kib());
    assert!(**data == *weights.data);
}
