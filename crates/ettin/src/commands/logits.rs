//! `ettin logits`: a model's raw output, for comparison with another implementation.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ettin_engine::{PromptImage, Sequence, Wanted};
use ettin_image::{ImageFile, Pictures};
use ettin_model::{Blueprint, Options, TowerSpec};
use ettin_ops::{CacheType, Phase, Precision};
use serde_json::json;
use tempfile::TempPath;

use crate::args::EngineArgs;
use crate::images::{self, TowerArgs};
use crate::load;
use crate::memory::Guard;

/// Every row's logits are wanted, so this bounds the rows of a step.
const LOGITS_BYTES: usize = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Token ids; the word `image` stands for the tokens of the next --image
    #[arg(long, value_name = "ID,...", required = true, value_delimiter = ',', value_parser = Item::parse)]
    tokens: Vec<Item>,
    /// An image in the prompt; may be repeated
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// Prefill this many, and feed the rest one by one [default: all]
    #[arg(long, value_name = "N")]
    prefill: Option<usize>,
    /// Keep activations and caches in f32; slow
    #[arg(long)]
    exact: bool,
    /// The safetensors file to write, with F32 `logits` of shape [tokens, vocabulary]
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    pub(super) engine: EngineArgs,
    #[command(flatten)]
    tower: TowerArgs,
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Token(u32),
    Image,
}

impl Item {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let image = text.trim().eq_ignore_ascii_case("image").then_some(Self::Image);
        image.or(text.trim().parse().ok().map(Self::Token)).ok_or("expected token ids such as 1,2,3")
    }
}

impl Args {
    /// The prompt, with placeholders for its images.
    fn prompt(&self, tower: Option<&TowerSpec>) -> Result<(Vec<u32>, Vec<PromptImage>)> {
        let (mut tokens, mut shown, mut paths) = (Vec::new(), Vec::new(), self.images.iter());
        for &item in &self.tokens {
            let Item::Token(token) = item else {
                let (path, tower) =
                    paths.next().zip(tower).context("--tokens needs an --image for each word `image`")?;
                let picture =
                    ImageFile::new(images::read(path)?).and_then(|file| Pictures::new(tower.sizing).of(file));
                let (start, picture) = (tokens.len(), picture.with_context(|| path.display().to_string())?);
                tokens.resize(start + picture.grid().tokens(), 0);
                shown.push(PromptImage { start, picture });
                continue;
            };
            tokens.push(token);
        }
        ensure!(paths.next().is_none(), "--tokens needs the word `image` for each --image");
        Ok((tokens, shown))
    }
}

pub fn run(args: Args) -> Result<()> {
    let Args { engine, out, .. } = &args;
    let (precision, cache_type) =
        if args.exact { (Precision::Exact, CacheType::F32) } else { (Precision::Fast, CacheType::F16) };
    let processor = engine.compute.processor(engine.threads)?;
    let device = processor.open(precision)?;
    let checkpoint = engine.model.open()?;
    // An earlier output in the model's folder is opened with it, and may be replaced.
    let is_at_stake = |file: &Path| {
        is_same_file(file, out)
            && checkpoint.tensors().iter().any(|tensor| *tensor.file == *file && tensor.name != "logits")
    };
    ensure!(
        !checkpoint.files().iter().any(|file| is_at_stake(file)),
        "{}: is part of the model; choose another --out",
        out.display()
    );

    let plain = Blueprint::new(&checkpoint)?;
    let tower = if args.images.is_empty() {
        None
    } else {
        args.tower.find(&checkpoint, &plain, &engine.model, true)?
    };
    let seeing = tower.as_ref().map(|tower| plain.with_tower(&tower.files)).transpose()?;
    let blueprint = seeing.as_ref().unwrap_or(&plain);
    let (tokens, images) = args.prompt(blueprint.spec().tower.as_ref())?;
    let (prompt, rest) = tokens
        .split_at_checked(args.prefill.unwrap_or(tokens.len()))
        .with_context(|| format!("--prefill must be at most the number of tokens, {}", tokens.len()))?;
    let vocab_size = blueprint.spec().vocab_size;
    let wanted_rows = LOGITS_BYTES / (vocab_size * size_of::<f32>());
    let (context_len, key_type, value_type) = (Some(tokens.len()), cache_type, cache_type);
    let defaults = Options { context_len, wanted_rows, key_type, value_type, ..Options::default() };
    let guard = Guard::new(&engine.compute.memory, &processor).with_ranks(
        (&plain, Some(&checkpoint)),
        (&processor, device.as_ref()),
        precision,
    )?;
    let options = engine.compute.memory.over(defaults, blueprint.spec());
    let options = guard.fit(blueprint, options, None).with_context(|| engine.model.name())?;
    let plan = blueprint.plan(&options)?;
    ettin_engine::check_tokens(&tokens, vocab_size, tokens.len(), plan.context_len)?;

    let unwritable = || format!("{}: cannot be written", out.display());
    ensure!(out.is_file() || !out.exists(), "{}: it is not a regular file", unwritable());
    // It gets its name only when whole: half a file in a model's folder would stop that from loading.
    let partial = out.with_added_extension("partial");
    let mut file = BufWriter::new(File::create(&partial).with_context(unwritable)?);
    let partial = TempPath::try_from_path(partial).with_context(unwritable)?;
    write_header(&mut file, tokens.len(), vocab_size).with_context(unwritable)?;
    let mut sequence = Sequence::new(load::backend(blueprint, &options, &guard, device, &|_| {})?);
    sequence.show(&tokens, images)?;
    let prefill = prompt.chunks(plan.wanted_rows).map(|chunk| (chunk, Phase::Prefill));
    for (chunk, phase) in prefill.chain(rest.chunks(1).map(|chunk| (chunk, Phase::Decode))) {
        let logits = sequence.step(chunk, phase, Wanted::All)?;
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(ettin_engine::Error::NotFinite).context(engine.model.name());
        }
        file.write_all(bytemuck::cast_slice(logits)).with_context(unwritable)?;
    }
    file.flush().with_context(unwritable)?;
    partial.persist(out).map_err(|failure| failure.error).with_context(unwritable)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// The rows follow as they are computed, since all of them may take gigabytes.
fn write_header(file: &mut impl Write, rows: usize, vocab_size: usize) -> io::Result<()> {
    let bytes = rows * vocab_size * size_of::<f32>();
    let header = json!({"logits": {"dtype": "F32", "shape": [rows, vocab_size], "data_offsets": [0, bytes]}})
        .to_string();
    let padded_len = header.len().next_multiple_of(8);
    file.write_all(&(padded_len as u64).to_le_bytes())?;
    write!(file, "{header:padded_len$}")
}
