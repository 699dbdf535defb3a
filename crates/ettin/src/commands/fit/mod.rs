//! `ettin fit`: which formats of a model fit, and how fast they would run.

mod machine;
mod sources;
mod table;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use clap::{Arg, Args as _, Command};
use ettin_fit::{Analysis, Hardware, Link, Question, Subject, analyse, quantity};
use ettin_model::TARGET_MODELS;
use ettin_ops::CacheType;

use self::machine::HardwareArgs;
use crate::access::AccessArgs;
use crate::args::{Format, ModelArgs, between, cache_type};
use crate::spelling::is_given;

#[derive(clap::Args)]
#[command(mut_group("source", |group| group.required(false)))]
pub struct Args {
    /// A model of the catalogue, a model's files or a config.json [default: the whole catalogue]
    #[arg(value_name = "MODEL", group = "source", conflicts_with_all = ["hf_file", "hf_revision"])]
    name: Option<String>,
    /// The format to give the verdict on [default: the best that fits]
    #[arg(short, long, value_name = "FORMAT", requires = "source")]
    quantization: Option<String>,
    /// Print a table or JSON
    #[arg(short, long, value_enum, ignore_case = true, default_value = "md")]
    output: Format,
    /// List the catalogue's models, formats and hardware
    #[arg(long, conflicts_with_all = ["source", "scorecard", "serve"])]
    list: bool,
    /// Compare predictions with published and measured figures
    #[arg(long, conflicts_with_all = ["source", "serve", "output"])]
    scorecard: bool,
    /// Serve the calculator's page, its widget and /v1/analyze, with no model
    #[arg(long, conflicts_with_all = ["source", "WorkArgs", "hardware", "memory", "bandwidth", "tflops", "output"])]
    serve: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    work: WorkArgs,
    #[command(flatten)]
    hardware: HardwareArgs,
    #[command(flatten)]
    access: AccessArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Use")]
struct WorkArgs {
    /// Tokens of context for each user, such as 128k [default: 8192]
    #[arg(short, long, visible_alias = "context", value_name = "N", value_parser = quantity::tokens)]
    ctx_size: Option<usize>,
    /// Conversations that run at once; also spelled -np
    #[arg(long, alias = "parallel", value_name = "N", default_value = "1", value_parser = between(1, 64))]
    users: usize,
    /// The type of cached keys and latents; also spelled -ctk
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = cache_type(), ignore_case = true)]
    cache_type_k: CacheType,
    /// The type of cached values; also spelled -ctv
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = cache_type(), ignore_case = true)]
    cache_type_v: CacheType,
    /// Another model that stays loaded; may be repeated
    #[arg(long, value_name = "MODEL[:FORMAT]")]
    resident: Vec<String>,
    /// Leave out the vision tower
    #[arg(long)]
    no_mmproj: bool,
    /// Leave out the drafters
    #[arg(long)]
    no_drafters: bool,
    /// Devices that share the layers
    #[arg(long, value_name = "N", default_value = "1", value_parser = between(1, 64))]
    devices: usize,
    /// What joins them: pcie, nvlink, usb4, 10gbe, 2.5gbe or 1gbe
    #[arg(long, value_name = "NAME", default_value = "pcie", value_parser = Link::named)]
    link: Link,
    /// The price of one device for an hour, to give that of a million tokens
    #[arg(long, value_name = "PRICE", value_parser = quantity::price)]
    price: Option<f64>,
}

impl Args {
    fn answer(&self, subject: Subject, hardware: &Hardware) -> Result<Analysis> {
        let work = &self.work;
        let trimmed = |subject: Subject| subject.without(work.no_mmproj, work.no_drafters);
        let resident = |text: &String| {
            let (name, format) = sources::split_format(text);
            Ok(trimmed(sources::named(name)?).format(format)?.clone())
        };
        let subject = trimmed(subject);
        let question = Question {
            users: work.users,
            cache_types: [work.cache_type_k, work.cache_type_v],
            devices: work.devices,
            link: work.link,
            hourly_price: work.price,
            residents: work.resident.iter().map(resident).collect::<Result<_>>().context("--resident")?,
            format: self.quantization.clone(),
            ..Question::new(&subject, hardware.clone(), work.ctx_size)
        };
        Ok(analyse(&subject, &question)?)
    }

    fn print(&self, value: &impl serde::Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text =
            if self.output == Format::Json { serde_json::to_string_pretty(value)? + "\n" } else { text() };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

pub fn run(mut args: Args, words: &[OsString]) -> Result<()> {
    if args.serve {
        return Ok(args.access.bind()?.run_calculator(args.access.read()?)?);
    }
    // clap's own rule would also refuse a key in the environment.
    for option in AccessArgs::augment_args(Command::new("")).get_arguments().filter_map(Arg::get_long) {
        ensure!(!is_given(words, option), "--{option} is for the calculator's server; add --serve");
    }
    if args.scorecard {
        return Ok(io::stdout().write_all(ettin_fit::scorecard()?.as_bytes())?);
    }
    if args.list {
        let catalogue = ettin_fit::catalogue()?;
        return args.print(&catalogue, || table::catalogue(&catalogue));
    }
    // Before the model's headers take any of the memory.
    let hardware = args.hardware.find()?;
    let subject = match &args.name {
        Some(text) => {
            let (name, format) = sources::split_format(text);
            ensure!(
                format.is_none() || args.quantization.is_none(),
                "give the format after a colon or with -q, not both"
            );
            args.quantization = args.quantization.take().or(format.map(str::to_owned));
            sources::named(name)?
        }
        None if args.model.is_given() => sources::read(&args.model)?,
        None => {
            let answer = |name| args.answer(Subject::named(name)?, &hardware);
            let answers =
                TARGET_MODELS.iter().map(|target| answer(target.name)).collect::<Result<Vec<_>>>()?;
            return args.print(&answers, || table::overview(&answers));
        }
    };
    let analysis = args.answer(subject, &hardware)?;
    args.print(&analysis, || table::analysis(&analysis))
}
