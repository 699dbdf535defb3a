//! Seeded inputs for the suite's cases.

use ettin_formats::exl3::{Codebook, Linear};
use ettin_formats::{BlockMatrix, BlockType, Fp8Matrix, Matrix, Mxfp4Matrix};
use fastrand::Rng;

use crate::{Batch, Buffer, Device, Past, Phase, Result, Row};

/// Bell-shaped values with a deviation of about 1.
pub fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = Rng::with_seed(seed);
    (0..len).map(|_| (rng.f32() + rng.f32() + rng.f32() - 1.5) * 2.0).collect()
}

/// A new buffer that holds `values`.
pub fn buffer_of(device: &mut dyn Device, values: &[f32], width: usize) -> Result<Buffer> {
    let buffer = device.alloc_buffer(values.len() / width, width)?;
    device.write(buffer, values)?;
    Ok(buffer)
}

/// Begins a step of one run that touches no cache.
pub fn begin(device: &mut dyn Device, phase: Phase, rows: impl IntoIterator<Item = Row>) -> Result<Batch> {
    let mut batch = Batch::default();
    batch.push_run(phase, Past::default(), rows);
    device.begin(&batch)?;
    Ok(batch)
}

/// A random matrix of at least `cols` inputs, in whole blocks.
pub fn blocks(block_type: BlockType, rows: usize, cols: usize) -> Matrix {
    let cols = cols.next_multiple_of(block_type.block_len());
    let data = block_type.random(rows * cols, (rows + cols) as u64).into();
    Matrix::Blocks(BlockMatrix { block_type, rows, cols, data })
}

/// A random EXL3 layer.
pub fn trellis(codebook: Codebook, half_bits: usize, rows: usize, cols: usize) -> Matrix {
    Matrix::Exl3(Linear::random(rows, cols, half_bits, codebook, (half_bits + rows) as u64))
}

/// A random matrix in every format that stores rows apart, with sizes that fill no tile.
pub fn row_formats() -> Vec<Matrix> {
    let mut matrices: Vec<_> = BlockType::ALL.into_iter().map(|kind| blocks(kind, 53, 275)).collect();
    let mut rng = Rng::with_seed(8);
    let (rows, cols) = (139, 141);
    // Magnitude 127 is NaN.
    let data: Vec<u8> = (0..rows * cols).map(|_| rng.u8(..127) | rng.u8(..2) << 7).collect();
    let scales = [0.01, 0.004, 0.02, 0.007].into();
    matrices.push(Matrix::Fp8(Fp8Matrix { rows, cols, data: data.into(), scales }));
    let (rows, cols) = (37, 96);
    let codes: Vec<u8> = (0..rows * cols / 2).map(|_| rng.u8(..)).collect();
    let scales: Vec<u8> = (0..rows * cols / 32).map(|_| rng.u8(124..128)).collect();
    matrices.push(Matrix::Mxfp4(Mxfp4Matrix { rows, cols, codes: codes.into(), scales: scales.into() }));
    matrices
}

/// A random, padded EXL3 layer at every bitrate of every codebook.
pub fn trellis_formats() -> impl Iterator<Item = Matrix> {
    Codebook::ALL.into_iter().flat_map(|codebook| {
        let rates = (2..=16).filter(move |&half_bits| codebook.allows(half_bits));
        rates.map(move |half_bits| trellis(codebook, half_bits, 100 + 4 * half_bits, 170 - 4 * half_bits))
    })
}
