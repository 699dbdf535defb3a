//! `ettin quantize`: a checkpoint to an EXL3 pack.

use std::path::{PathBuf, absolute};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ettin_formats::exl3::Codebook;
use ettin_quant::{Budget, Quantizer, Rate, Recipe, Settings};

use crate::args::{MemoryArgs, ModelArgs};
use crate::files::read_text;
use crate::memory::Guard;
use crate::packing::{OutputArgs, TextArgs};
use crate::report;

/// Calibration has so many tokens for each input of the widest matrix.
const TOKENS_PER_INPUT: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The average bits a weight of the layers' matrices, from 1 to 8
    #[arg(short, long, visible_alias = "bits", value_name = "BITS", value_parser = average_bits)]
    #[arg(required_unless_present_any = ["size", "recipe"])]
    bpw: Option<f64>,
    /// The most that the whole pack may take, such as 100GB or 96GiB
    #[arg(long, value_name = "SIZE", conflicts_with = "bpw", value_parser = ettin_fit::quantity::memory)]
    size: Option<usize>,
    /// A TOML file of pinned rates, with lines such as "experts:29-44" = 3
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// The bits of the output head; 16 leaves it as floats
    #[arg(long, value_name = "BITS", default_value = "6")]
    head_bits: Rate,
    /// The bits of the token embeddings
    #[arg(long, value_name = "BITS", default_value = "16")]
    embed_bits: Rate,
    /// The bits of the blocks for multi-token prediction
    #[arg(long, value_name = "BITS", default_value = "4")]
    mtp_bits: Rate,
    /// The bits of an n-gram table
    #[arg(long, value_name = "BITS", default_value = "4")]
    ngram_bits: Rate,
    /// Only mul1 has half rates and fast CPU kernels
    #[arg(long, value_name = "NAME", default_value = "mul1", value_parser = codebook(), ignore_case = true)]
    codebook: Codebook,
    /// Keep the calibration tokens and the sensitivities in this file, or reuse them if it exists
    #[arg(long, value_name = "FILE")]
    survey: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    text: TextArgs,
}

fn average_bits(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|bits| (1.0..=8.0).contains(bits))
        .ok_or("give a number from 1 to 8, such as 3.25")
}

fn codebook() -> impl TypedValueParser<Value = Codebook> {
    PossibleValuesParser::new(Codebook::ALL.map(Codebook::name)).map(|text| {
        Codebook::ALL
            .into_iter()
            .find(|own| own.name().eq_ignore_ascii_case(&text))
            .expect("a possible value")
    })
}

pub fn run(args: Args) -> Result<()> {
    if let Some(survey) = &args.survey {
        ensure!(
            !absolute(survey)?.starts_with(absolute(&args.output.out)?),
            "--survey holds the calibration text, so it cannot lie in the pack; name a file outside --out"
        );
    }
    let recipe = args.recipe.as_deref().map(|path| {
        read_text(path)?
            .parse::<Recipe>()
            .map_err(|cause| anyhow!(cause))
            .with_context(|| path.display().to_string())
    });
    let settings = Settings {
        budget: args.bpw.map(Budget::Bits).or(args.size.map(Budget::Bytes)),
        recipe: recipe.transpose()?.unwrap_or_default(),
        head_rate: args.head_bits,
        embed_rate: args.embed_bits,
        drafter_rate: args.mtp_bits,
        ngram_rate: args.ngram_bits,
        codebook: args.codebook,
        shard_bytes: args.output.shard_size,
    };
    let (job, corpus) = (args.output.start()?, args.text.read()?);
    let checkpoint = args.model.open()?;
    let quantizer = Quantizer::new(&checkpoint, settings)?;
    let text = args.text.for_model(corpus, &checkpoint, TOKENS_PER_INPUT * quantizer.widest_input(), &job)?;
    check_memory(&quantizer, text.shape(), Guard::new(&MemoryArgs::default(), &job.cpu()).budget_bytes())?;
    job.report(quantizer.write(&args.output.out, &text, args.survey.as_deref(), &job)?)
}

fn check_memory(quantizer: &Quantizer, (rows, cols): (usize, usize), available: usize) -> Result<()> {
    let fits = |rows: &usize| quantizer.memory_bytes(rows * cols) <= available;
    let advice = match Vec::from_iter(1..=rows).partition_point(fits) {
        most if most == rows => return Ok(()),
        0 => "use a machine with more".to_owned(),
        most => format!("free some, or give --cal-rows {most}"),
    };
    let [needed, available] = [quantizer.memory_bytes(rows * cols), available].map(report::size);
    bail!("quantizing needs about {needed} of memory, and {available} is available; {advice}")
}
