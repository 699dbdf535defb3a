//! A matrix of a pack, as rows of the checkpoint's.

use std::ops::Range;

use ettin_formats::Matrix;
use ettin_formats::exl3::Linear;
use ndarray::Array2;
use rayon::prelude::*;

use crate::{Error, Result};

/// Some rows of a stored matrix, and where the first of them goes.
#[derive(Clone)]
struct Piece {
    matrix: Matrix,
    rows: Range<usize>,
    start: usize,
}

#[derive(Clone)]
pub struct Weights {
    /// The module's name in the pack.
    pub name: String,
    pub rows: usize,
    pub cols: usize,
    /// What the pack folds into it.
    pub factor: f32,
    pieces: Vec<Piece>,
}

impl Weights {
    /// No rows yet.
    pub fn new(name: String, cols: usize) -> Self {
        Self { name, rows: 0, cols, factor: 1.0, pieces: Vec::new() }
    }

    pub fn whole(name: String, matrix: &Matrix) -> Self {
        let mut weights = Self::new(name, matrix.cols());
        weights.push(matrix, 0..matrix.rows());
        weights
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Appends rows. Those that no piece covers are zeros.
    pub fn push(&mut self, matrix: &Matrix, rows: Range<usize>) {
        self.pieces.push(Piece { matrix: matrix.clone(), rows: rows.clone(), start: self.rows });
        self.rows += rows.len();
    }

    /// Its outputs and inputs in a quantized layer.
    pub fn padded(&self) -> [usize; 2] {
        [self.rows, self.cols].map(|len| len.next_multiple_of(Linear::TRANSFORM_LEN))
    }

    pub fn read(&self) -> Result<Array2<f32>> {
        let mut values = vec![0.0; self.rows * self.cols];
        for Piece { matrix, rows, start } in &self.pieces {
            let out = values[start * self.cols..].par_chunks_exact_mut(self.cols);
            out.zip(rows.clone()).for_each(|(out, row)| matrix.decode_row(row, out));
            matrix.release();
        }
        if !values.iter().all(|value| value.is_finite()) {
            return Err(not_finite(&self.name));
        }
        Ok(Array2::from_shape_vec((self.rows, self.cols), values).expect("its own shape") * self.factor)
    }

    /// Each run of the rows of `other` that are among these, with its first row here. Both are views of the
    /// same mapped files, so their addresses tell.
    pub fn rows_in(&self, other: &Matrix) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.pieces.iter().filter_map(move |piece| {
            let ((own, row_bytes), (theirs, _)) = (codes(&piece.matrix)?, codes(other)?);
            let own = own.start + piece.rows.start * row_bytes..own.start + piece.rows.end * row_bytes;
            let (start, end) = (own.start.max(theirs.start), own.end.min(theirs.end));
            let row = |address: usize| (address - theirs.start) / row_bytes;
            (start < end).then(|| (row(start)..row(end), piece.start + (start - own.start) / row_bytes))
        })
    }
}

pub fn not_finite(name: &str) -> Error {
    Error::Refused(format!(
        "{name} has a value that is not finite; the checkpoint is corrupt, so download it again"
    ))
}

/// The addresses of a matrix's rows, and the size of one.
fn codes(matrix: &Matrix) -> Option<(Range<usize>, usize)> {
    let bytes: &[u8] = match matrix {
        Matrix::Blocks(own) => &own.data,
        Matrix::Fp8(own) => &own.data,
        Matrix::Mxfp4(own) => &own.codes,
        Matrix::Exl3(_) | Matrix::Exl3Table(_) => return None,
    };
    Some((bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len(), bytes.len() / matrix.rows()))
}
