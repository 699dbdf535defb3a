//! `ettin splice`: a pack from parts of others.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use ettin_formats::Checkpoint;
use ettin_quant::{Selector, Splice};

use crate::args::ModelArgs;
use crate::packing::{OutputArgs, TextArgs};

/// The measurement reads only a few short texts.
const TOKENS: usize = 2048;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    /// Take this part from another pack, such as experts:29-44=PACK; may be repeated, and the later wins
    #[arg(long, value_name = "PART=PACK", value_parser = taking, group = "change")]
    take: Vec<(Selector, PathBuf)>,
    /// Another pack that the best mix for --size may draw on; may be repeated
    #[arg(long, value_name = "PACK", requires = "size", group = "change")]
    with: Vec<PathBuf>,
    /// The most that the mix may take, such as 100GB or 96GiB
    #[arg(long, value_name = "SIZE", requires = "with", value_parser = ettin_fit::quantity::memory)]
    size: Option<usize>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    text: TextArgs,
}

fn taking(text: &str) -> Result<(Selector, PathBuf), String> {
    let (part, pack) = text.split_once('=').ok_or("give a part and a pack, such as experts:29-44=PACK")?;
    Ok((part.parse()?, pack.into()))
}

pub fn run(args: Args) -> Result<()> {
    let (job, corpus) = (args.output.start()?, args.text.read()?);
    let open = |pack: &PathBuf| ModelArgs { model: Some(pack.clone()), ..ModelArgs::default() }.open();
    let base = args.model.open()?;
    let mut splice = Splice::new(&base)?;
    for (selector, pack) in &args.take {
        splice.take(selector, &open(pack)?)?;
    }
    if let Some(size) = args.size {
        let others = args.with.iter().map(open).collect::<Result<Vec<Checkpoint>>>()?;
        splice.mix(&others, size, &args.text.for_model(corpus, &base, TOKENS, &job)?, &job)?;
    }
    job.report(splice.write(&args.output.out, args.output.shard_size, &job)?)
}
