//! N-gram tables in each published layout.

use ettin_formats::exl3::decode_ring;
use ettin_formats::{Checkpoint, Dtype, NgramTable, Tensor};

use crate::memory::with_peak;
use crate::support::{assert_exact, assert_refused, checkpoint_of, committed, filled, values, zeros};

fn row(table: &NgramTable, row: usize, head: usize) -> Vec<f32> {
    let mut out = vec![f32::NAN; table.cols()];
    let ((), allocated) = with_peak(|| {
        table.prefetch(row);
        table.decode_row(row, head, &mut out);
        table.release(row);
    });
    assert_eq!(allocated, 0);
    out
}

#[test]
fn shards_of_any_length_are_joined_in_numeric_order() {
    let (mut shards, mut expected) = (Vec::new(), Vec::new());
    for number in 0..12 {
        let rows: Vec<f32> = (0..2 * (1 + number % 3)).map(|at| (100 * number + at) as f32).collect();
        shards.push(Tensor::from_f32(format!("t.shard_{number}.weight"), &[rows.len() / 2, 2], &rows));
        expected.extend(rows);
    }
    let table = checkpoint_of(&shards).ngram_table("t", 1, 2).unwrap();
    assert_eq!((table.rows(), table.stored_bytes(), table.tensor_names().len()), (24, 192, 12));
    assert_eq!((0..24).flat_map(|index| row(&table, index, 0)).collect::<Vec<_>>(), expected);

    assert_refused(checkpoint_of(&shards).ngram_table("t", 1, 3), &["t.shard_0.weight", "expected [1, 3]"]);
    shards[5] = zeros("t.shard_5.weight", Dtype::F16, &[1, 2]);
    assert_refused(checkpoint_of(&shards).ngram_table("t", 1, 2), &["shard_5", "F16, expected F32"]);
    shards.remove(5);
    assert_refused(checkpoint_of(&shards).ngram_table("t", 1, 2), &["t.shard_5.weight is missing"]);
    assert_refused(checkpoint_of(&shards).ngram_table("u", 1, 2), &["u.weight is missing"]);
}

#[test]
fn a_table_may_be_blocks_or_fp8() {
    let blocks = Checkpoint::open(committed("blocks.gguf")).unwrap();
    let table = blocks.ngram_table("IQ4_NL", 1, 256).unwrap();
    assert_exact(&row(&table, 1, 0), &values(&blocks, "IQ4_NL.weight")[256..], "IQ4_NL");

    let codes = Tensor::new("t.weight", Dtype::F8_E4M3, &[2, 2], vec![0, 0, 0x38, 0xC0]);
    let table = checkpoint_of(&[codes.clone(), filled("t.weight_scale", &[1], 3.0)]).ngram_table("t", 1, 2);
    assert_eq!(row(&table.unwrap(), 1, 0), [3.0, -6.0]);
    assert_refused(checkpoint_of(&[codes]).ngram_table("t", 1, 2), &["t.weight_scale is missing"]);
}

#[test]
fn a_trellis_row_gets_the_bias_of_its_head() {
    let (mut ring, mut rng) = (vec![0; 62], fastrand::Rng::with_seed(1));
    rng.fill(&mut ring);
    ring[..2].copy_from_slice(&half::f16::ONE.to_le_bytes());
    let mut expected = vec![0.0; 160];
    decode_ring(&ring, &mut expected);
    expected.iter_mut().for_each(|value| *value += 2.0);

    let checkpoint = checkpoint_of(&[
        Tensor::new("t.trellis", Dtype::I16, &[2, 31], [vec![0; 62], ring].concat()),
        Tensor::from_f32("t.head_bias", &[2, 160], &[[1.0; 160], [2.0; 160]].concat()),
    ]);
    assert_eq!(row(&checkpoint.ngram_table("t", 2, 160).unwrap(), 1, 1), expected);
    assert_refused(checkpoint.ngram_table("t", 3, 160), &["t.head_bias", "expected [3, 160]"]);
    let short = checkpoint_of(&[zeros("t.trellis", Dtype::I16, &[2, 30])]);
    assert_refused(short.ngram_table("t", 2, 160), &["rows of 30 words"]);
}
