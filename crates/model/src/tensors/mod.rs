//! Finds canonical weights in a checkpoint, without reading them.

mod account;
mod ngrams;
mod probes;

use std::ops::Range;

pub use account::TensorBytes;
use ettin_formats::{Checkpoint, Matrix, Tensor, exl3};
pub(crate) use probes::*;

use crate::names::{Name, Place, Scope};
use crate::{Error, Result};

/// A matrix of any format can be cut at a multiple of this many rows.
pub(crate) const CUT_ROWS: usize = exl3::Linear::TRANSFORM_LEN;

/// A checkpoint, and what has been taken from it.
pub(crate) struct Tensors<'a> {
    pub checkpoint: &'a Checkpoint,
    pub scope: Scope,
    /// Whether the data will be used, and so should be checked too.
    pub loading: bool,
    /// For each of the checkpoint's tensors.
    taken: Vec<bool>,
    /// The weights taken, without padding.
    pub parameters: usize,
    pub bytes: TensorBytes,
}

/// Values of a small tensor that have not been read yet.
pub(crate) struct Floats<'a> {
    tensor: &'a Tensor,
    range: Range<usize>,
}

impl Floats<'_> {
    pub fn read(self) -> Result<Vec<f32>> {
        let values = self.tensor.to_f32()?[self.range].to_vec();
        if values.iter().all(|value| value.is_finite()) {
            return Ok(values);
        }
        Err(self.tensor.error("is not finite; the file is corrupt, so download it again").into())
    }
}

impl<'a> Tensors<'a> {
    pub fn new(checkpoint: &'a Checkpoint, loading: bool) -> Self {
        let taken = vec![false; checkpoint.tensors().len()];
        Self { checkpoint, scope: Scope::MODEL, loading, taken, parameters: 0, bytes: TensorBytes::default() }
    }

    /// The first place of `name` that exists, or else the one to report as missing.
    fn locate(&self, name: Name, rows: usize, exists: impl Fn(&str) -> bool) -> Result<Place> {
        let places = || name.scoped(self.scope).places(self.checkpoint, rows);
        let place = places().find(|place| exists(&place.module)).or_else(|| places().next());
        place.ok_or_else(|| Error::Invalid(format!("{name:?} has no name in this kind of file")))
    }

    /// The matrix `name`, whose rows are stored in `shards` runs.
    pub fn matrix(&mut self, name: Name, shards: usize, rows: usize, cols: usize) -> Result<Matrix> {
        let checkpoint = self.checkpoint;
        let place = self.locate(name, rows, |module| holds_matrix(checkpoint, module))?;
        let whole = match checkpoint.contains(&place.module) {
            true => checkpoint.stacked(&place.module, 1, place.total, cols)?.remove(0),
            false => checkpoint.sharded_matrix(&place.module, shards, place.total, cols)?,
        };
        self.take_matrix(&place.module)?;
        self.cut(&place.module, whole, place.start..place.start + rows)
    }

    /// The convolution of this `shape` whose tensor is `name` and then `suffix`, as a matrix.
    pub fn kernel(&mut self, name: Name, suffix: &str, shape: &[usize]) -> Result<Matrix> {
        let tensor = format!("{}{suffix}", name.scoped(self.scope).within(self.checkpoint));
        self.take(&tensor, &[""]);
        Ok(self.checkpoint.kernel(&tensor, shape)?)
    }

    /// Whether the layer `name` has a bias, wherever its rows lie.
    pub fn has_bias(&self, name: Name) -> bool {
        let mut places = name.scoped(self.scope).places(self.checkpoint, 0);
        places.any(|place| self.checkpoint.contains(&format!("{}.bias", place.module)))
    }

    /// The `count` matrices of `name`: the layers of one tensor, or else modules of their own.
    pub fn stack(&mut self, name: Name, count: usize, rows: usize, cols: usize) -> Result<Vec<Matrix>> {
        let checkpoint = self.checkpoint;
        let Place { module, start, total } =
            self.locate(name, rows, |module| checkpoint.has_stacked(module))?;
        if checkpoint.has_stacked(&module) || checkpoint.gguf().is_some() {
            let layers = checkpoint.stacked(&module, count, total, cols)?;
            self.take_matrix(&module)?;
            return layers.into_iter().map(|layer| self.cut(&module, layer, start..start + rows)).collect();
        }
        let separate = |index| {
            let module = member(&module, index);
            let matrix = checkpoint.matrix(&module, rows, cols)?;
            self.take_matrix(&module).map(|()| matrix)
        };
        (0..count).map(separate).collect()
    }

    /// The rows `part` of each of the `heads` runs of `head_rows` that make up the matrix `name`.
    pub fn head_parts(
        &mut self,
        name: Name,
        [heads, head_rows, cols]: [usize; 3],
        part: Range<usize>,
    ) -> Result<Vec<Matrix>> {
        let (module, whole) =
            (name.scoped(self.scope).within(self.checkpoint), self.matrix(name, 1, heads * head_rows, cols)?);
        let starts = (0..heads).map(|head| head * head_rows);
        starts.map(|start| self.cut(&module, whole.clone(), start + part.start..start + part.end)).collect()
    }

    fn cut(&self, module: &str, whole: Matrix, rows: Range<usize>) -> Result<Matrix> {
        if rows.len() == whole.rows() {
            return Ok(whole);
        }
        whole.slice_rows(rows.clone()).ok_or_else(|| {
            let (format, row) = (whole.format_name(), rows.start);
            let cause =
                format_args!("{module} is {format}, which cannot be cut at row {row}; store it as floats");
            Error::refused(self.checkpoint.path(), cause)
        })
    }

    /// The floats of layer `index` of the tensor `name`, which is `[layers, rows, cols]`.
    pub fn layer_of_floats(&mut self, name: Name, shape: [usize; 3], index: usize) -> Result<Floats<'a>> {
        let tensor =
            self.checkpoint.float_tensor(&name.scoped(self.scope).within(self.checkpoint), &shape)?;
        let len = shape[1] * shape[2];
        self.take(&tensor.name, &[""]);
        self.bytes.resident += len * size_of::<f32>();
        Ok(Floats { tensor, range: index * len..(index + 1) * len })
    }

    /// The `[rows, cols]` floats of the tensor whose name is `name` and then `suffix`.
    pub fn floats(&mut self, name: Name, suffix: &str, [rows, cols]: [usize; 2]) -> Result<Floats<'a>> {
        let checkpoint = self.checkpoint;
        let place = self.locate(name, rows, |module| checkpoint.contains(&format!("{module}{suffix}")))?;
        let tensor = checkpoint.float_tensor(&format!("{}{suffix}", place.module), &[place.total, cols])?;
        self.take(&tensor.name, &[""]);
        self.parameters += rows * cols;
        self.bytes.resident += rows * cols * size_of::<f32>();
        Ok(Floats { tensor, range: place.start * cols..(place.start + rows) * cols })
    }
}

/// Some matrices are bare parameters, without a suffix.
fn holds_matrix(checkpoint: &Checkpoint, module: &str) -> bool {
    checkpoint.has_matrix(module) || checkpoint.contains(module)
}

/// The module of one matrix of `stack`: `experts.up_proj` becomes `experts.7.up_proj`.
fn member(stack: &str, index: usize) -> String {
    let (parent, last) = stack.rsplit_once('.').unwrap_or_default();
    format!("{parent}.{index}.{last}")
}
