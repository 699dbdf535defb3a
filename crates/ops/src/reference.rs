//! The device that defines each operation: plain loops, f64 sums and no regard for speed.

use std::collections::HashMap;

use ettin_formats::Matrix;
use half::f16;

use crate::{
    Batch, Buffer, Cache, CacheShape, CacheType, Device, Input, Ledger, Mask, Norm, Op, PAGE_TOKENS, Pairing,
    Result, Rope, RopeSpec, Source, Target, Usage, Vector, Weight,
};

/// Runs operations on weights expanded to f32. For tests, and so for small models only.
#[derive(Default)]
pub struct ReferenceDevice {
    ledger: Ledger,
    weights: Vec<Vec<f32>>,
    vectors: Vec<Vec<f32>>,
    ropes: Vec<RopeSpec>,
    /// The live rows of each buffer, and their width.
    buffers: Vec<(Vec<f32>, usize)>,
    caches: Vec<Pages>,
}

struct Pages {
    shape: CacheShape,
    /// The keys and values of all heads, by page and place in the page.
    tokens: HashMap<(u32, usize), [Vec<f32>; 2]>,
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

impl Pages {
    fn rounded(&self, values: &[f32]) -> Vec<f32> {
        let round = |&value: &f32| match self.shape.element {
            CacheType::F16 => f16::from_f32(value.clamp(f16::MIN.into(), f16::MAX.into())).into(),
            CacheType::F32 => value,
        };
        values.iter().map(round).collect()
    }

    fn attend(&self, query: &[f32], head: usize, pages: &[u32], len: usize, scale: f32) -> Vec<f32> {
        let CacheShape { key_width, value_width, .. } = self.shape;
        let token = |index: usize| &self.tokens[&(pages[index / PAGE_TOKENS], index % PAGE_TOKENS)];
        let scores: Vec<f64> = (0..len)
            .map(|index| dot(query, &token(index)[0][head * key_width..]) * f64::from(scale))
            .collect();
        let largest = scores.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
        let mut sums = vec![0.0; value_width];
        for (index, score) in scores.iter().enumerate() {
            let share = (score - largest).exp() / total;
            for (sum, &value) in sums.iter_mut().zip(&token(index)[1][head * value_width..]) {
                *sum += share * f64::from(value);
            }
        }
        sums.into_iter().map(|sum| sum as f32).collect()
    }
}

impl ReferenceDevice {
    fn rows(&self, buffer: Buffer) -> Vec<Vec<f32>> {
        let (values, width) = &self.buffers[buffer.0];
        values.chunks(*width).map(<[f32]>::to_vec).collect()
    }

    fn normalise(&self, values: &mut [f32], norm: Norm) {
        let rms = (dot(values, values) / values.len() as f64 + f64::from(norm.epsilon)).sqrt();
        for (value, weight) in values.iter_mut().zip(&self.vectors[norm.weight.0]) {
            *value = (f64::from(*value) / rms) as f32 * weight;
        }
    }

    fn embed(&self, batch: &Batch, table: Weight, width: usize) -> Vec<f32> {
        let rows = batch.rows().iter().flat_map(|row| match row.input {
            Input::Token(token) => &self.weights[table.0][token as usize * width..][..width],
            Input::Embedding(start) => &batch.embeddings[start..][..width],
        });
        rows.copied().collect()
    }

    fn project(&self, source: Source, target: &Target) -> Vec<f32> {
        let mut rows = self.rows(source.buffer());
        match source {
            Source::Plain(_) => {}
            Source::Normed(_, norm) => rows.iter_mut().for_each(|row| self.normalise(row, norm)),
            Source::Gated { up, .. } => {
                for (gate, up) in rows.iter_mut().flatten().zip(&self.buffers[up.0].0) {
                    *gate = *gate / (1.0 + (-*gate).exp()) * up;
                }
            }
        }
        let mut results = Vec::new();
        for row in &rows {
            for (output, weights) in self.weights[target.weight.0].chunks(row.len()).enumerate() {
                let bias = target.bias.map_or(0.0, |bias| self.vectors[bias.0][output]);
                let earlier =
                    if target.accumulate { self.buffers[target.output.0].0[results.len()] } else { 0.0 };
                results.push(dot(row, weights) as f32 + bias + earlier);
            }
        }
        results
    }

    fn rotate(&self, head: &mut [f32], rope: Rope, position: [u32; 3]) {
        let spec = &self.ropes[rope.0];
        let pairs = spec.frequencies.len();
        for pair in 0..pairs {
            let (sin, cos) = spec.sin_cos(pair, position);
            let (a, b) = match spec.pairing {
                Pairing::Halves => (pair, pair + pairs),
                Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            };
            (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[b] * cos + head[a] * sin);
        }
    }

    fn attend(
        &mut self,
        batch: &Batch,
        inputs: [Buffer; 3],
        cache: Cache,
        scale: f32,
        mask: Mask,
    ) -> Vec<f32> {
        let [queries, keys, values] = inputs.map(|buffer| self.rows(buffer));
        let cache = &mut self.caches[cache.0];
        for run in batch.runs() {
            for (row, index) in run.rows.clone().zip(run.cached_len..) {
                let place = (batch.pages(run)[index / PAGE_TOKENS], index % PAGE_TOKENS);
                cache.tokens.insert(place, [cache.rounded(&keys[row]), cache.rounded(&values[row])]);
            }
        }
        let mut results = Vec::new();
        for run in batch.runs() {
            for row in run.rows.clone() {
                let heads = queries[row].chunks(cache.shape.key_width);
                let group = heads.len() / cache.shape.heads;
                for (head, query) in heads.enumerate() {
                    let len = mask.visible_len(run, row);
                    results.extend(cache.attend(query, head / group, batch.pages(run), len, scale));
                }
            }
        }
        results
    }
}

impl Device for ReferenceDevice {
    fn describe(&self) -> String {
        "reference".to_owned()
    }

    fn load_weight(&mut self, matrix: &Matrix, usage: Usage) -> Result<Weight> {
        self.weights.push(matrix.to_f32());
        Ok(self.ledger.add_weight(matrix, usage))
    }

    fn load_vector(&mut self, values: &[f32]) -> Result<Vector> {
        self.vectors.push(values.to_vec());
        Ok(self.ledger.add_vector(values.len()))
    }

    fn load_rope(&mut self, spec: &RopeSpec) -> Result<Rope> {
        let rope = self.ledger.add_rope(spec)?;
        self.ropes.push(spec.clone());
        Ok(rope)
    }

    fn alloc_buffer(&mut self, rows: usize, width: usize) -> Result<Buffer> {
        self.buffers.push((Vec::new(), width));
        Ok(self.ledger.add_buffer(rows, width))
    }

    fn alloc_cache(&mut self, shape: CacheShape) -> Result<Cache> {
        self.caches.push(Pages { shape, tokens: HashMap::new() });
        Ok(self.ledger.add_cache(shape))
    }

    fn begin(&mut self, _batch: &Batch) -> Result<()> {
        Ok(())
    }

    fn run(&mut self, batch: &Batch, op: &Op) -> Result<()> {
        self.ledger.admit(batch, op)?;
        match *op {
            Op::Embed { table, output } => {
                self.buffers[output.0].0 = self.embed(batch, table, self.buffers[output.0].1);
            }
            Op::Project { source, targets } => {
                for target in targets {
                    self.buffers[target.output.0].0 = self.project(source, target);
                }
            }
            Op::Rotate { rows, head_width, norm, rope } => {
                let mut rotated = self.rows(rows);
                for (values, row) in rotated.iter_mut().zip(batch.rows()) {
                    for head in values.chunks_mut(head_width) {
                        norm.into_iter().for_each(|norm| self.normalise(head, norm));
                        self.rotate(head, rope, row.position);
                    }
                }
                self.buffers[rows.0].0 = rotated.concat();
            }
            Op::Attend { query, key, value, cache, scale, mask, output } => {
                self.buffers[output.0].0 = self.attend(batch, [query, key, value], cache, scale, mask);
            }
            Op::Select { input, output } => {
                let rows = self.rows(input);
                self.buffers[output.0].0 = batch.wanted().flat_map(|row| rows[row].clone()).collect();
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, rows: &[f32]) -> Result<()> {
        self.ledger.admit_write(buffer, rows.len())?;
        self.buffers[buffer.0].0 = rows.to_vec();
        Ok(())
    }

    fn read(&mut self, buffer: Buffer) -> Result<&[f32]> {
        self.ledger.buffer(buffer)?;
        Ok(&self.buffers[buffer.0].0)
    }
}
