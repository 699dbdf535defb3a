//! Makes the tensors of one section of a pack.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use ettin_formats::exl3::{Codebook, Linear};
use ettin_formats::{Dtype, Tensor};

use crate::layout::{Layout, Ngrams, Weights, floats};
use crate::linear::Prepared;
use crate::names::Region;
use crate::passes::Inputs;
use crate::rates::Rates;
use crate::viterbi::Trellis;
use crate::{Host, Rate, Result, rings};

pub struct Coder<'a> {
    layout: &'a Layout,
    rates: &'a Rates,
    codebook: Codebook,
    trellises: HashMap<(Codebook, usize), Trellis>,
    host: &'a dyn Host,
    /// Searches of a tile or a ring: so far, and in this whole run.
    done: AtomicUsize,
    total: usize,
}

/// A matrix's signs depend on its name alone, so that a resumed run picks the same.
fn seed(name: &str) -> u64 {
    name.bytes().fold(0, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..))
}

impl<'a> Coder<'a> {
    /// For these `regions`, and so many rows of the n-gram table.
    pub fn new(
        layout: &'a Layout,
        rates: &'a Rates,
        codebook: Codebook,
        (regions, ngram_rows): (&[Region], usize),
        host: &'a dyn Host,
    ) -> Self {
        let searches = |(region, weights): (Region, &Weights)| match region {
            _ if rates[&weights.name] == Rate::FLOATS || !regions.contains(&region) => 0,
            Region::Embeddings => weights.rows * rings::table_rings(weights.cols, 1).0,
            _ => weights.padded().iter().product::<usize>() / 256,
        };
        let kinds =
            rates.values().flat_map(|rate| [(codebook, rate.half_bits), (Codebook::Mul1, rate.half_bits)]);
        let mut trellises = HashMap::new();
        for (codebook, half_bits) in kinds.filter(|(codebook, half_bits)| codebook.allows(*half_bits)) {
            trellises.entry((codebook, half_bits)).or_insert_with(|| Trellis::new(codebook, half_bits));
        }
        let total = ngram_rows + layout.matrices().map(searches).sum::<usize>();
        Self { layout, rates, codebook, trellises, host, done: AtomicUsize::new(0), total }
    }

    fn advance(&self, searches: usize) {
        self.host.progress(
            "quantizing",
            self.done.fetch_add(searches, Ordering::Relaxed) + searches,
            self.total,
        );
    }

    /// `calibration` has the matrices that a block watched and their inputs.
    pub fn section(&self, region: Region, calibration: Option<(&[Weights], &Inputs)>) -> Result<Vec<Tensor>> {
        let section = &self.layout.sections[&region];
        let unquantized = |weights: &Weights| {
            let dtype = if region == Region::Embeddings { self.layout.table_type } else { Dtype::F16 };
            let (name, values) = (format!("{}.weight", weights.name), weights.read()?);
            floats(&name, dtype, values.shape(), values.as_slice().expect("rows in order"))
        };
        let plain = section.plain.iter().map(|own| own.tensor());
        let mut tensors = plain.chain(section.small.iter().map(unquantized)).collect::<Result<Vec<_>>>()?;
        for weights in &section.matrices {
            let (name, rate, advance) =
                (&weights.name, self.rates[&weights.name], |count| self.advance(count));
            if rate == Rate::FLOATS {
                tensors.push(unquantized(weights)?);
            } else if region == Region::Embeddings {
                tensors.extend(rings::table(
                    weights,
                    &self.trellises[&(Codebook::Mul1, rate.half_bits)],
                    seed(name),
                    &advance,
                )?);
            } else {
                let values = weights.read()?;
                let prepare = |moments: Option<&_>| Prepared::new(values.view(), moments, seed(name));
                let prepared = match calibration {
                    Some((watched, inputs)) => {
                        let index = watched.iter().position(|own| own.name == *name).expect("it was watched");
                        inputs.with(watched, index, prepare)?
                    }
                    None => prepare(None),
                };
                drop(values);
                let layer = prepared.quantize(&self.trellises[&(self.codebook, rate.half_bits)], &advance);
                tensors.extend(linear_tensors(name, &layer)?);
            }
        }
        Ok(tensors)
    }

    pub fn ngram_shard(
        &self,
        ngrams: &Ngrams,
        number: usize,
        rows: Range<usize>,
        bias: &[f32],
    ) -> Result<Tensor> {
        let trellis = &self.trellises[&(Codebook::Mul1, self.rates[&ngrams.name].half_bits)];
        let rings = rings::ngram_rows(ngrams, rows.clone(), bias, trellis, &|count| self.advance(count))?;
        let shape = [rows.len(), rings.len() / rows.len() / 2];
        Ok(Tensor::new(format!("{}.shard_{number}.trellis", ngrams.name), Dtype::I16, &shape, rings))
    }
}

fn linear_tensors(name: &str, layer: &Linear) -> Result<Vec<Tensor>> {
    if !layer.input_scales.iter().chain(layer.output_scales.iter()).all(f32::is_finite) {
        let cause =
            "has weights too large for EXL3's scales; check the download, or give it 16 bits in a recipe";
        return Err(crate::Error::Refused(format!("{name} {cause}")));
    }
    let part =
        |word: &str, dtype, shape: &[usize], data| Tensor::new(format!("{name}.{word}"), dtype, shape, data);
    let tiles = [layer.padded_cols / 16, layer.padded_rows / 16, 8 * layer.half_bits];
    let mut tensors = vec![
        part("suh", Dtype::F16, &[layer.padded_cols], layer.input_scales.bytes().clone()),
        part("svh", Dtype::F16, &[layer.padded_rows], layer.output_scales.bytes().clone()),
        part("trellis", Dtype::I16, &tiles, layer.trellis.clone()),
    ];
    if layer.codebook != Codebook::ThreeInst {
        tensors.push(part(
            layer.codebook.name(),
            Dtype::I32,
            &[],
            layer.codebook.multiplier().to_le_bytes().to_vec().into(),
        ));
    }
    Ok(tensors)
}
