//! Matrices as the device keeps them.

use std::ops::Range;

use ettin_formats::{BlockType, Matrix};
use ettin_ops::{DeviceError, Precision, Result, Usage};

use super::input::Form;
use super::tile::{BAND, Kernel};
use super::{blocks, floats, trellis};
use crate::memory::{Arena, Disjoint, Span};
use crate::simd::Simd;
use crate::workers::Workers;

/// How much of a file is resident at once while it is copied.
const SLAB_BYTES: usize = 32 << 20;

/// A matrix, and its copy in the kernels' layout if it has one.
pub struct Weights {
    /// Still mapped. Once packed, only its scales and single rows are read.
    pub matrix: Matrix,
    pub packed: Option<Packed>,
}

pub struct Packed {
    pub kernel: Kernel,
    /// Blocks in a band.
    pub blocks: usize,
    pub span: Span,
}

impl Weights {
    pub fn load<S: Simd>(
        matrix: &Matrix,
        usage: Usage,
        precision: Precision,
        arena: &mut Arena,
        workers: &mut Workers,
    ) -> Result<Self> {
        let mut weights = Self { matrix: matrix.clone(), packed: None };
        if usage == Usage::Lookup || precision == Precision::Exact {
            return Ok(weights);
        }
        let kernel = match matrix {
            Matrix::Blocks(matrix) => blocks::kernel::<S>(matrix.block_type),
            Matrix::Mxfp4(_) => blocks::kernel::<S>(BlockType::MXFP4),
            Matrix::Fp8(_) => floats::kernel::<S, floats::Fp8>(),
            Matrix::Exl3(layer) => trellis::kernel::<S>(layer)
                .ok_or_else(|| DeviceError::Unsupported(format!("no kernel for {}", matrix.format_name())))?,
            Matrix::Exl3Table(_) => return Ok(weights),
        };
        let (outputs, inputs) = weights.stored_shape();
        let (bands, blocks) = (outputs.div_ceil(BAND), inputs.div_ceil(kernel.stored.cols));
        let span = arena.alloc(bands * blocks * kernel.stored.bytes, "weights")?;
        pack(matrix, &kernel, (bands, blocks), arena.get_mut(&span), workers)?;
        weights.packed = Some(Packed { kernel, blocks, span });
        Ok(weights)
    }

    /// Outputs and inputs, with the padding that the format itself has.
    pub fn stored_shape(&self) -> (usize, usize) {
        match &self.matrix {
            Matrix::Exl3(layer) => (layer.padded_rows, layer.padded_cols),
            matrix => (matrix.rows(), matrix.cols()),
        }
    }

    pub fn form(&self) -> Form {
        self.packed.as_ref().map_or(Form::Floats, |packed| packed.kernel.form)
    }

    /// Lets go of the file's pages that reading rows brought back, if there is a packed copy.
    pub fn release_file(&self) {
        if self.packed.is_some() {
            self.matrix.release();
        }
    }
}

fn pack(
    matrix: &Matrix,
    kernel: &Kernel,
    (bands, blocks): (usize, usize),
    out: &mut [u8],
    workers: &mut Workers,
) -> Result<()> {
    let (slabs, block_bytes) = (out.len().div_ceil(SLAB_BYTES), kernel.stored.bytes);
    let out = Disjoint::new(out);
    for slab in 0..slabs {
        let share = |count: usize| -> Range<usize> { count * slab / slabs..count * (slab + 1) / slabs };
        // A slab is contiguous in the file, where EXL3 goes by input and the others by output.
        let (band_range, block_range) = if matches!(matrix, Matrix::Exl3(_)) {
            (0..bands, share(blocks))
        } else {
            (share(bands), 0..blocks)
        };
        workers.run(band_range.len(), 0, |task, _| {
            let band = band_range.start + task;
            let start = (band * blocks + block_range.start) * block_bytes;
            // SAFETY: each task has a band of its own.
            let out = unsafe { out.part(start, block_range.len() * block_bytes) };
            (kernel.pack)(matrix, band, block_range.clone(), out);
        })?;
        matrix.release();
    }
    Ok(())
}
