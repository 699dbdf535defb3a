//! Threaded products and factors. Work is cut at fixed places, so the threads never change the bits.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

/// Rows or columns in a task.
const BAND: usize = 128;

/// `a b`.
pub fn product(a: ArrayView2<f32>, b: ArrayView2<f32>) -> Array2<f32> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    add_product(1.0, a, b, out.view_mut());
    out
}

/// Adds `factor a b` to `out`.
fn add_product(factor: f32, a: ArrayView2<f32>, b: ArrayView2<f32>, mut out: ArrayViewMut2<f32>) {
    let bands =
        Vec::from_iter(b.axis_chunks_iter(Axis(1), BAND).zip(out.axis_chunks_iter_mut(Axis(1), BAND)));
    bands.into_par_iter().for_each(|(b, mut out)| general_mat_mul(factor, &a, &b, 1.0, &mut out));
}

/// The middle value, or 0 of none.
pub fn median(values: impl Iterator<Item = f32>) -> f32 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f32::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

/// The sum of each row's product with itself, from which follows the error that any change of weights makes.
pub struct Moments {
    /// Only the upper triangle is whole.
    sums: Array2<f32>,
    rows: usize,
}

impl Moments {
    pub fn new(width: usize) -> Self {
        Self { sums: Array2::zeros((width, width)), rows: 0 }
    }

    pub fn of(rows: ArrayView2<f32>) -> Self {
        let mut moments = Self::new(rows.ncols());
        moments.add(rows);
        moments
    }

    fn add(&mut self, rows: ArrayView2<f32>) {
        let bands = Vec::from_iter(self.sums.axis_chunks_iter_mut(Axis(0), BAND).enumerate());
        bands.into_par_iter().with_max_len(1).for_each(|(index, mut band)| {
            let rest = rows.slice(s![.., index * BAND..]);
            let own = rest.slice(s![.., ..band.nrows()]);
            general_mat_mul(1.0, &own.t(), &rest, 1.0, &mut band.slice_mut(s![.., index * BAND..]));
        });
        self.rows += rows.nrows();
    }

    /// Adds a layer's inputs. A few tokens, such as the first, can be thousands of times the rest, and their
    /// errors matter only in proportion, so none counts for more than 100 typical ones.
    pub fn add_inputs(&mut self, mut rows: Array2<f32>) {
        let energies = Vec::from_iter(rows.rows().into_iter().map(|row| row.dot(&row)));
        let cap = 100.0 * median(energies.iter().copied().filter(|&energy| energy > 0.0));
        for (mut row, energy) in rows.rows_mut().into_iter().zip(energies).filter(|(_, energy)| *energy > cap)
        {
            row *= (cap / energy).sqrt();
        }
        self.add(rows.view());
    }

    pub fn is_finite(&self) -> bool {
        self.sums.diag().iter().all(|sum| sum.is_finite())
    }

    /// The mean square of a layer's outputs on these rows, summed over the outputs.
    pub fn output_energy(&self, weights: ArrayView2<f32>) -> f32 {
        (product(weights, self.mean(weights.ncols()).view()) * weights).sum()
    }

    /// Their mean, padded with zeros to `width`.
    pub fn mean(&self, width: usize) -> Array2<f32> {
        let share = 1.0 / self.rows.max(1) as f32;
        let sum = |(a, b): (usize, usize)| self.sums.get((a.min(b), a.max(b))).map_or(0.0, |sum| sum * share);
        Array2::from_shape_fn((width, width), sum)
    }
}

/// The upper `R` with `RᵀR = matrix`, or `None` if that is not positive definite in f32.
pub fn cholesky(mut matrix: Array2<f32>) -> Option<Array2<f32>> {
    const PANEL: usize = 32;
    for start in (0..matrix.nrows()).step_by(PANEL) {
        let (done, mut rest) = matrix.view_mut().split_at(Axis(0), start);
        let (done, len) = (done.slice(s![.., start..]), PANEL.min(rest.nrows()));
        let mut panel = rest.slice_mut(s![..len, start..]);
        add_product(-1.0, done.slice(s![.., ..len]).t(), done, panel.view_mut());
        for index in 0..len {
            let (mut above, mut below) = panel.view_mut().split_at(Axis(0), index + 1);
            let mut row = above.row_mut(index);
            let pivot = Some(row[index]).filter(|&square| square > 0.0 && square.is_finite())?.sqrt();
            row /= pivot;
            for (offset, mut later) in below.rows_mut().into_iter().enumerate() {
                later.scaled_add(-row[index + 1 + offset], &row);
            }
        }
    }
    for (index, mut row) in matrix.rows_mut().into_iter().enumerate() {
        row.slice_mut(s![..index]).fill(0.0);
    }
    Some(matrix)
}

/// Solves `RᵀR x = values` in place.
pub fn solve(upper: &Array2<f32>, values: &mut ndarray::Array1<f32>) {
    for index in 0..values.len() {
        values[index] /= upper[(index, index)];
        let value = values[index];
        values.slice_mut(s![index + 1..]).scaled_add(-value, &upper.slice(s![index, index + 1..]));
    }
    for index in (0..values.len()).rev() {
        let later = upper.slice(s![index, index + 1..]).dot(&values.slice(s![index + 1..]));
        values[index] = (values[index] - later) / upper[(index, index)];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_solution_gives_back_its_right_side() {
        let mut rng = fastrand::Rng::with_seed(3);
        for width in [1, 33, 200, 300] {
            let rows = Array2::from_shape_fn((2 * width + 8, width), |_| rng.f32() - 0.5);
            let (mean, wanted) = (Moments::of(rows.view()).mean(width), rows.row(0).to_owned());
            let mut solution = wanted.clone();
            solve(&cholesky(mean).unwrap(), &mut solution);
            let misses = rows.t().dot(&rows.dot(&solution)) / rows.nrows() as f32 - wanted;
            assert!(misses.iter().all(|miss| miss.abs() < 1e-4), "width {width}");
        }
        assert!(cholesky(Array2::ones((2, 2))).is_none());
    }
}
