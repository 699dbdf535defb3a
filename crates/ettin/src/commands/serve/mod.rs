//! `ettin serve`: the server's own options, and those of each model that it offers.

mod found;
mod settings;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgAction;
use clap::builder::NonEmptyStringValueParser;
use ettin_server::{Access, Config, Loading, ModelEntry};

use self::found::Named;
use crate::access::AccessArgs;
use crate::args::{EngineArgs, between, limit};
use crate::caching::{DiskArgs, SharingArgs};
use crate::drafting::DraftArgs;
use crate::generation::ReplyArgs;
use crate::images::TowerArgs;
use crate::load::{Budget, Serving};
use crate::report;

const DAY_SECONDS: usize = 86400;

#[derive(clap::Args)]
#[command(mut_group("source", |group| group.required(false)))]
pub struct Args {
    /// Leave out the web chat and the calculator's page
    #[arg(long, alias = "no-webui")]
    no_ui: bool,
    /// How long open requests may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = between(0, DAY_SECONDS))]
    drain_seconds: usize,
    /// How often a silent stream gets a comment; -1 is never
    #[arg(long, value_name = "SECONDS", default_value = "5", allow_negative_numbers = true, value_parser = limit)]
    sse_ping_interval: usize,
    #[command(flatten)]
    access: AccessArgs,
    /// Let requests name images at private, loopback and link-local addresses
    #[arg(long, help_heading = "Access")]
    allow_private_images: bool,
    #[command(flatten)]
    several: SeveralArgs,
    #[command(flatten)]
    model: ModelOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Several models (with no model at all, those in the download cache)")]
struct SeveralArgs {
    /// Also offer this model, with the same options; hf:REPO[:QUANT] is one on Hugging Face
    #[arg(long, value_name = "NAME[,NAME]=PATH", value_parser = Named::parse)]
    add_model: Vec<Named>,
    /// Also offer every model in this folder
    #[arg(long, value_name = "DIR")]
    models_dir: Option<PathBuf>,
    /// A TOML file of options, models and routing rules
    #[arg(long, value_name = "FILE", conflicts_with_all = ["source", "alias", "model_draft", "hf_repo_draft", "mmproj"])]
    config: Option<PathBuf>,
    /// The most models in memory at once; 0 is as many as fit
    #[arg(long, value_name = "N", default_value = "4")]
    models_max: usize,
}

/// What each model may have its own way.
#[derive(clap::Args, Clone)]
struct ModelOptions {
    /// Its names in the API [default: as given to -m or -hf]
    #[arg(
        short,
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        help_heading = "Model",
        requires = "source"
    )]
    #[arg(action = ArgAction::Set, value_parser = NonEmptyStringValueParser::new())]
    alias: Vec<String>,
    /// Unload it after this long without a request; -1 is never
    #[arg(long, value_name = "SECONDS", default_value = "-1", help_heading = "Model")]
    #[arg(allow_negative_numbers = true, value_parser = limit)]
    sleep_idle_seconds: usize,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    sharing: SharingArgs,
    #[command(flatten)]
    disk: DiskArgs,
    #[command(flatten)]
    drafts: DraftArgs,
    #[command(flatten)]
    tower: TowerArgs,
    #[command(flatten)]
    replies: ReplyArgs,
}

impl ModelOptions {
    /// The same for another model, less what can suit only one.
    fn for_other(&self, Named { names, mut source }: Named) -> Self {
        let mut other = Self { alias: names, drafts: self.drafts.for_any_model(), ..self.clone() };
        source.offline = self.engine.model.offline;
        other.engine.model = source;
        other.tower.mmproj = None;
        other.replies.chat_template_file.take_if(|_| self.engine.model.is_given());
        other
    }

    fn into_entry(self, preloads: bool, budget: Arc<Budget>) -> Result<ModelEntry> {
        let (source, replies) = (self.engine.model.name(), self.replies.read()?);
        self.engine.model.check_exists()?;
        let names = if self.alias.is_empty() {
            vec![source.clone()]
        } else {
            self.alias.iter().map(|name| name.trim().to_owned()).collect()
        };
        let idle_time = Some(self.sleep_idle_seconds).filter(|&seconds| seconds != usize::MAX && seconds > 0);
        let load = move |loading: &Loading| {
            let serving = Serving {
                tower: Some((&self.tower, false)),
                disk: Some(&self.disk),
                tenancy: Some((&budget, loading)),
                ..Serving::alone(self.sharing.sharing(), &self.drafts)
            };
            let loaded = self.engine.generator(&replies, serving, |chat| {
                if !chat.has_template() {
                    report::note(format_args!("warning: {}", ettin_chat::Error::NoTemplate));
                }
                Ok(())
            });
            loaded.map_err(|error| report::causes(&error))
        };
        Ok(ModelEntry { names, source, preloads, idle_time: idle_time.map(seconds), load: Box::new(load) })
    }
}

impl Args {
    pub fn part(&self) -> Result<crate::ranks::Part<'_>> {
        let is_alone = self.several.add_model.is_empty() && self.several.models_dir.is_none();
        ensure!(
            is_alone && self.model.engine.model.is_given(),
            "several ranks serve one model; name it with -m or -hf, and leave out --add-model, --models-dir and --config"
        );
        Ok(self.model.engine.part())
    }
}

fn seconds(count: usize) -> Duration {
    Duration::from_secs(count as u64)
}

pub fn run(args: Args, words: &[OsString]) -> Result<()> {
    let settings::Settings { args, mut models, rules } = settings::read(args, words)?;
    let server = args.access.bind()?;
    let Args { several, model: shared, .. } = &args;
    if shared.engine.model.is_given() {
        models.push((shared.clone(), true));
    }
    let mut others = several.add_model.clone();
    others.extend(several.models_dir.as_deref().map(found::in_folder).transpose()?.into_iter().flatten());
    if models.is_empty() && others.is_empty() {
        others = found::in_cache()?;
        ensure!(
            !others.is_empty(),
            "there is no model to serve; name one with --model PATH or -hf REPO[:QUANT]"
        );
    }
    models.extend(others.into_iter().map(|named| (shared.for_other(named), false)));

    let budget = Arc::new(Budget { args: shared.engine.compute.memory.clone(), guard: OnceLock::new() });
    let entries = models.into_iter().map(|(model, preloads)| model.into_entry(preloads, budget.clone()));
    let config = Config {
        models: entries.collect::<Result<_>>()?,
        rules,
        max_loaded: if several.models_max == 0 { usize::MAX } else { several.models_max },
        access: Access { fetches_private: args.allow_private_images, ..args.access.read()? },
        has_web_chat: !args.no_ui,
        drain_time: seconds(args.drain_seconds),
        keep_alive: seconds(if args.sse_ping_interval == 0 {
            DAY_SECONDS
        } else {
            args.sse_ping_interval.min(DAY_SECONDS)
        }),
    };
    Ok(server.run(config)?)
}
