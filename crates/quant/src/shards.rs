//! Makes whichever of a pack's sections are not on the disk yet, and gathers them into shards.

use std::fs;
use std::path::PathBuf;

use ettin_formats::{Checkpoint, Tensor, safetensors};

use crate::layout::{Layout, Ngrams};
use crate::names::Region;
use crate::passes::{Block, Hidden};
use crate::rates::{Rates, section_bytes};
use crate::sections::Coder;
use crate::work::Work;
use crate::{Error, Host, Rate, Result, Settings, pack, rings};

pub fn write(
    checkpoint: &Checkpoint,
    layout: &Layout,
    settings: &Settings,
    (rates, texts): (&Rates, &[Vec<u32>]),
    work: &Work,
    host: &dyn Host,
) -> Result<()> {
    let regions = Vec::from_iter(layout.sections.keys().copied());
    let sizes =
        Vec::from_iter(regions.iter().map(|&own| section_bytes(layout, own, |name| Some(rates[name]))));
    let mut shards = pack::shards(&sizes, settings.shard_bytes);
    shards.retain(|(name, _)| !work.pack().join(name).exists());
    let part = |region: &Region| work.parts().join(format!("{region:?}"));
    let missing = shards.iter().flat_map(|(_, run)| &regions[run.clone()]).filter(|own| !part(own).exists());
    let missing = Vec::from_iter(missing.copied());
    if work.has_output() {
        host.note(&format!(
            "resuming: {} of {} sections are done",
            regions.len() - missing.len(),
            regions.len()
        ));
    }
    let ngrams = layout.ngrams.as_ref().filter(|_| !work.pack().join(pack::NGRAM_FILE).exists());
    let ngram_rows = ngrams
        .iter()
        .filter(|own| rates[&own.name] != Rate::FLOATS)
        .flat_map(|own| own.shards.iter().enumerate());
    let ngram_rows =
        ngram_rows.filter(|(number, _)| !ngram_part(work, *number).exists()).map(|(_, rows)| rows.len());
    let coder = Coder::new(layout, rates, settings.codebook, (&missing, ngram_rows.sum()), host);
    let save = |region: &Region, calibration: Option<(&[_], &_)>| {
        work.save(&part(region), |path| Ok(safetensors::write(path, &coder.section(*region, calibration)?)?))
    };

    // The last block's pass sees the head's inputs too.
    let layer_of = |region: &Region| match *region {
        Region::Layer(layer) => Some(layer),
        Region::Head => Some(layout.layers() - 1),
        _ => None,
    };
    let mut hidden = Hidden::default();
    for layer in 0..missing.iter().filter_map(layer_of).max().map_or(0, |last| last + 1) {
        let (watched, own) = (
            layout.watched(layer),
            Vec::from_iter(missing.iter().filter(|own| layer_of(own) == Some(layer))),
        );
        let mut block = Block::load(checkpoint, layer, &watched, texts, host)?;
        if own.is_empty() {
            hidden = block.run(texts, &hidden)?;
            let done = missing.iter().find_map(layer_of).unwrap_or(0);
            host.progress("replaying the finished layers", done.min(layer + 1), done);
            continue;
        }
        let inputs;
        (hidden, inputs) = block.record(texts, &hidden)?;
        drop(block);
        own.into_iter().try_for_each(|region| save(region, Some((&watched, &inputs))))?;
    }
    drop(hidden);
    missing.iter().filter(|own| layer_of(own).is_none()).try_for_each(|region| save(region, None))?;
    ngrams.map_or(Ok(()), |ngrams| write_ngrams(work, ngrams, rates[&ngrams.name], &coder))?;
    for (index, (name, run)) in shards.iter().enumerate() {
        host.progress("writing shards", index, shards.len());
        gather(&Vec::from_iter(regions[run.clone()].iter().map(part)), |tensors| {
            pack::write_shard(work, name, &tensors)
        })?;
    }
    Ok(())
}

fn ngram_part(work: &Work, number: usize) -> PathBuf {
    work.parts().join(format!("Ngrams({number})"))
}

fn write_ngrams(work: &Work, ngrams: &Ngrams, rate: Rate, coder: &Coder) -> Result<()> {
    if rate == Rate::FLOATS {
        return pack::write_ngrams(work, ngrams.stored.clone(), ngrams.table.cols());
    }
    let (bias, parts) = (
        rings::head_bias(ngrams)?,
        Vec::from_iter((0..ngrams.shards.len()).map(|number| ngram_part(work, number))),
    );
    for (number, part) in parts.iter().enumerate().filter(|(_, part)| !part.exists()) {
        let shard = coder.ngram_shard(ngrams, number, ngrams.shards[number].clone(), &bias.to_f32()?)?;
        work.save(part, |path| Ok(safetensors::write(path, &[shard])?))?;
    }
    let constants = ngrams.constants.iter().map(|own| own.tensor()).collect::<Result<_>>()?;
    gather(&parts, |shards| {
        pack::write_ngrams(work, [vec![bias], constants, shards].concat(), ngrams.table.cols())
    })
}

/// Has `write` store the tensors of `parts`, and then frees their room on the disk.
fn gather(parts: &[PathBuf], write: impl FnOnce(Vec<Tensor>) -> Result<()>) -> Result<()> {
    write(
        parts.iter().map(|part| safetensors::read(part)).collect::<ettin_formats::Result<Vec<_>>>()?.concat(),
    )?;
    parts.iter().try_for_each(|part| fs::remove_file(part).map_err(Error::writing(part)))
}
