//! The shapes behind a device's handles, and the checks that every operation must pass.

use ettin_formats::Matrix;

use crate::{
    Batch, Buffer, Cache, CacheShape, DeviceError, Input, Op, PAGE_TOKENS, Result, Rope, RopeSpec, Source,
    Target, Usage, Vector, Weight,
};

/// The size of a buffer, and how much of it is in use.
#[derive(Clone, Copy, Debug)]
pub struct BufferShape {
    /// The most rows.
    pub capacity: usize,
    /// Channels in a row.
    pub width: usize,
    /// Rows that the last operation left in it.
    pub live: usize,
}

#[derive(Clone, Copy)]
struct WeightShape {
    rows: usize,
    cols: usize,
    usage: Usage,
}

/// Numbers a device's resources in the order they are added, and checks operations against their
/// shapes. Kernels may assume that an admitted operation stays in bounds.
#[derive(Default)]
pub struct Ledger {
    weights: Vec<WeightShape>,
    vectors: Vec<usize>,
    rope_pairs: Vec<usize>,
    buffers: Vec<BufferShape>,
    caches: Vec<CacheShape>,
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(DeviceError::Invalid(otherwise.to_owned())) }
}

fn lookup<T: Copy>(items: &[T], index: usize) -> Result<T> {
    require(index < items.len(), "a handle is from another device")?;
    Ok(items[index])
}

fn push<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len() - 1
}

impl Ledger {
    /// Records a matrix.
    pub fn add_weight(&mut self, matrix: &Matrix, usage: Usage) -> Weight {
        Weight(push(&mut self.weights, WeightShape { rows: matrix.rows(), cols: matrix.cols(), usage }))
    }

    /// Records constant values.
    pub fn add_vector(&mut self, len: usize) -> Vector {
        Vector(push(&mut self.vectors, len))
    }

    /// Records a rotary embedding.
    pub fn add_rope(&mut self, spec: &RopeSpec) -> Result<Rope> {
        let valid = spec.axes.len() == spec.frequencies.len() && spec.axes.iter().all(|&axis| axis < 3);
        require(valid, "each rotary frequency needs one of three axes")?;
        Ok(Rope(push(&mut self.rope_pairs, spec.frequencies.len())))
    }

    /// Records an empty buffer.
    pub fn add_buffer(&mut self, capacity: usize, width: usize) -> Buffer {
        Buffer(push(&mut self.buffers, BufferShape { capacity, width, live: 0 }))
    }

    /// Records a cache.
    pub fn add_cache(&mut self, shape: CacheShape) -> Cache {
        Cache(push(&mut self.caches, shape))
    }

    /// A buffer's shape.
    pub fn buffer(&self, buffer: Buffer) -> Result<BufferShape> {
        lookup(&self.buffers, buffer.0)
    }

    /// Checks a write of `len` values, which become the buffer's live rows.
    pub fn admit_write(&mut self, buffer: Buffer, len: usize) -> Result<()> {
        let width = self.buffer(buffer)?.width;
        require(width > 0 && len.is_multiple_of(width), "a write is not whole rows")?;
        self.produce(buffer, len / width, width)
    }

    /// Checks an operation, and sets the live rows of its outputs.
    pub fn admit(&mut self, batch: &Batch, op: &Op) -> Result<()> {
        match *op {
            Op::Embed { table, output } => {
                let table = lookup(&self.weights, table.0)?;
                let known = batch.rows().iter().all(|row| match row.input {
                    Input::Token(token) => (token as usize) < table.rows,
                    Input::Embedding(start) => start.saturating_add(table.cols) <= batch.embeddings.len(),
                });
                require(known, "a row's token or embedding does not exist")?;
                self.produce(output, batch.rows().len(), table.cols)
            }
            Op::Project { source, targets } => self.admit_project(batch, source, targets),
            Op::Rotate { rows, head_width, norm, rope } => {
                let width = self.width_per_row(batch, rows)?;
                require(head_width > 0 && width.is_multiple_of(head_width), "rows are not whole heads")?;
                require(2 * lookup(&self.rope_pairs, rope.0)? <= head_width, "the rotation is too wide")?;
                norm.map_or(Ok(()), |norm| self.require_len(norm.weight, head_width))
            }
            Op::Attend { query, key, value, cache, output, .. } => {
                let shape = lookup(&self.caches, cache.0)?;
                let (key_width, query_width) =
                    (shape.heads * shape.key_width, self.width_per_row(batch, query)?);
                let fits = key_width > 0
                    && query_width > 0
                    && query_width.is_multiple_of(key_width)
                    && self.width_per_row(batch, key)? == key_width
                    && self.width_per_row(batch, value)? == shape.heads * shape.value_width;
                require(fits, "queries, keys or values do not match the cache")?;
                require(![query, key, value].contains(&output), "attention would overwrite its input")?;
                for run in batch.runs() {
                    let pages = batch.pages(run).get(..run.end_len().div_ceil(PAGE_TOKENS));
                    let exist = |pages: &[u32]| pages.iter().all(|&page| (page as usize) < shape.pages);
                    require(pages.is_some_and(exist), "a sequence lacks pages for its tokens")?;
                }
                self.produce(output, batch.rows().len(), query_width / shape.key_width * shape.value_width)
            }
            Op::Select { input, output } => {
                let width = self.width_per_row(batch, input)?;
                self.produce(output, batch.wanted().count(), width)
            }
        }
    }

    fn admit_project(&mut self, batch: &Batch, source: Source, targets: &[Target]) -> Result<()> {
        let input = self.buffer(source.buffer())?;
        let mut second_input = None;
        match source {
            Source::Plain(_) => {}
            Source::Normed(_, norm) => self.require_len(norm.weight, input.width)?,
            Source::Gated { up, .. } => {
                let shape = self.buffer(up)?;
                require(
                    (shape.live, shape.width) == (input.live, input.width),
                    "gate and up differ in shape",
                )?;
                second_input = Some(up);
            }
        }
        let known = input.live == batch.rows().len() || input.live == batch.wanted().count();
        require(known, "a source holds neither the batch's rows nor its wanted rows")?;
        for (index, target) in targets.iter().enumerate() {
            let weight = lookup(&self.weights, target.weight.0)?;
            require(weight.usage == Usage::Projection, "a lookup table cannot be projected")?;
            require(weight.cols == input.width, "a weight does not match its source")?;
            let shared = target.output == source.buffer()
                || Some(target.output) == second_input
                || targets[..index].iter().any(|earlier| earlier.output == target.output);
            require(!shared, "a projection's buffers overlap")?;
            let kept = !target.accumulate || self.buffer(target.output)?.live == input.live;
            require(kept, "a residual has other rows than its source")?;
            target.bias.map_or(Ok(()), |bias| self.require_len(bias, weight.rows))?;
            self.produce(target.output, input.live, weight.rows)?;
        }
        Ok(())
    }

    fn require_len(&self, vector: Vector, len: usize) -> Result<()> {
        require(lookup(&self.vectors, vector.0)? == len, "a norm or bias has the wrong length")
    }

    /// The width of a buffer that must hold a row for each row of the batch.
    fn width_per_row(&self, batch: &Batch, buffer: Buffer) -> Result<usize> {
        let shape = self.buffer(buffer)?;
        require(shape.live == batch.rows().len(), "a buffer does not hold the batch's rows")?;
        Ok(shape.width)
    }

    fn produce(&mut self, buffer: Buffer, rows: usize, width: usize) -> Result<()> {
        let shape = self.buffer(buffer)?;
        require(shape.width == width && rows <= shape.capacity, "a result does not fit its buffer")?;
        self.buffers[buffer.0].live = rows;
        Ok(())
    }
}
