//! From arguments to a loaded model: the one path that every command takes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use ettin_engine::{Backend, Engine};
use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, DraftFiles, MemoryPlan, Model, ModelSpec, Options, Sharing};
use ettin_ops::{Device, Precision};
use ettin_server::Loading;

use crate::args::{EngineArgs, MemoryArgs, ModelArgs};
use crate::caching::DiskArgs;
use crate::drafting::{self, DraftArgs};
use crate::images::{Tower, TowerArgs};
use crate::memory::{self, Guard};
use crate::ranks;
use crate::report::{self, count};

impl ModelArgs {
    /// The model as the user named it.
    pub fn name(&self) -> String {
        self.hf_repo.clone().unwrap_or_else(|| self.model.clone().unwrap_or_default().display().to_string())
    }

    pub fn hub_request(&self) -> ettin_hub::Request {
        let (file, revision) = (self.hf_file.clone(), self.hf_revision.clone());
        ettin_hub::Request { repo: self.name(), file, revision, companion: None, offline: self.offline }
    }

    /// The GGUF of its repository that has `word` in its name, downloaded if need be.
    pub fn companion(&self, word: &'static str) -> Result<Option<PathBuf>> {
        match crate::download::resolve(&ettin_hub::Request { companion: Some(word), ..self.hub_request() }) {
            Err(ettin_hub::Error::NoFile { .. } | ettin_hub::Error::NotCached { .. }) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub fn is_given(&self) -> bool {
        self.model.is_some() || self.hf_repo.is_some()
    }

    pub fn check_exists(&self) -> Result<()> {
        let Some(path) = self.model.as_ref().filter(|path| matches!(path.try_exists(), Ok(false))) else {
            return Ok(());
        };
        let is_like_repo = path.extension().is_none() && path.components().count() == 2 && path.is_relative();
        let hint = if is_like_repo { "; for a model on Hugging Face, use -hf" } else { "" };
        bail!("{}: cannot be read: no such file or folder{hint}", path.display())
    }

    /// Downloads the model if need be, and reads its headers.
    pub fn open(&self) -> Result<Checkpoint> {
        self.check_exists()?;
        let path = self.model.clone().map_or_else(|| crate::download::resolve(&self.hub_request()), Ok)?;
        let checkpoint = Checkpoint::open(path)?;
        let overlays = checkpoint.overlays();
        let files: BTreeSet<_> = overlays.iter().filter_map(|overlay| overlay.file.file_name()).collect();
        if !files.is_empty() {
            let names: Vec<_> = files.iter().map(|name| name.to_string_lossy()).collect();
            let tensors = overlays.chunk_by(|a, b| a.name == b.name).count();
            report::note(format_args!(
                "overlay: {tensors} tensors of earlier files are replaced from {}; ettin inspect lists them",
                names.join(", ")
            ));
        }
        Ok(checkpoint)
    }
}

/// What an engine needs besides its model.
#[derive(Clone, Copy)]
pub struct Serving<'a> {
    pub sharing: Sharing,
    pub drafts: &'a DraftArgs,
    /// If it may be shown images, and whether it certainly will be.
    pub tower: Option<(&'a TowerArgs, bool)>,
    pub disk: Option<&'a DiskArgs>,
    /// In a server, whose models share one budget.
    pub tenancy: Option<(&'a Budget, &'a Loading<'a>)>,
}

impl<'a> Serving<'a> {
    /// For a model that has the process to itself, takes only text and saves nothing.
    pub fn alone(sharing: Sharing, drafts: &'a DraftArgs) -> Self {
        Self { sharing, drafts, tower: None, disk: None, tenancy: None }
    }
}

/// The memory of all of a server's models. It is measured once, while none of them is in it.
pub struct Budget {
    pub args: MemoryArgs,
    pub guard: OnceLock<Guard>,
}

impl EngineArgs {
    /// Loads the model and its drafters. `prepare` sees the checked checkpoint before the weights are read,
    /// so that a bad tokenizer, say, fails quickly.
    pub fn engine<T>(
        &self,
        serving: Serving,
        prepare: impl FnOnce(&Checkpoint) -> Result<T>,
    ) -> Result<(Engine, T)> {
        let processor = self.compute.processor(self.threads)?;
        let device = processor.open(Precision::Fast)?;
        let checkpoint = self.model.open()?;
        let plain = Blueprint::new(&checkpoint)?;
        let drafters = serving.drafts.find(&checkpoint, &plain, &self.model)?;
        let tower = serving
            .tower
            .map_or(Ok(None), |(args, has_images)| args.find(&checkpoint, &plain, &self.model, has_images))?;
        let prepared = prepare(&checkpoint)?;
        let whole = match serving.tenancy {
            Some((budget, _)) => budget.guard.get_or_init(|| Guard::new(&budget.args, &processor)).clone(),
            None => Guard::new(&self.compute.memory, &processor),
        };
        let guard = whole.within(self.compute.memory.memory).with_ranks(
            (&plain, Some(&checkpoint)),
            (&processor, device.as_ref()),
            Precision::Fast,
        )?;
        let wishes = self.compute.memory.over(Options::default(), plain.spec());
        let (blueprint, drafters, mut options) =
            fit_companions(&guard, &plain, (tower.as_ref(), &drafters), wishes, serving)
                .with_context(|| self.model.name())?;
        if let Some(taken @ 1..) = serving.tenancy.map(|(_, loading)| loading.taken_bytes()) {
            // With the same context and less cache besides, it may fit without unloading another model.
            let (free, same) = (
                whole.budget_bytes().saturating_sub(taken),
                Options { context_len: options.context_len, ..wishes },
            );
            options =
                guard.within(Some(free)).fit(&blueprint, same, Some(serving.sharing)).unwrap_or(options);
        }

        let others = drafters.iter().flat_map(|files| [files.checkpoint(), files.projection()]).flatten();
        let others = others.chain(
            blueprint.spec().tower.as_ref().and(tower.as_ref()).and_then(|tower| tower.files.checkpoint()),
        );
        let (checkpoints, plan) =
            (Vec::from_iter([&checkpoint].into_iter().chain(others)), blueprint.plan(&options)?);
        let layout = ranks::state_layout(&guard, &blueprint, &options, device.as_ref())?;
        let disk = serving
            .disk
            .map_or(Ok(None), |disk| disk.open(&checkpoints, blueprint.spec(), &plan, &layout))?;
        let loading = serving.tenancy.map(|(_, loading)| loading);
        loading.inspect(|loading| {
            loading.claim(plan.total_bytes(), whole.budget_bytes().max(guard.budget_bytes()))
        });
        let on_progress = |share| _ = loading.inspect(|loading| loading.report(share));
        let mut engine = Engine::new(backend(&blueprint, &options, &guard, device, &on_progress)?);
        let speculation = serving.drafts.speculation();
        engine.speculate(speculation);
        let mut names = drafting::describe(drafters);
        if !names.is_empty() {
            names.extend((speculation.max_ngram_len > 0).then(|| "n-grams".to_owned()));
            report::note(format_args!("drafts come from {}", names.join(", ")));
        }
        Ok((disk.into_iter().fold(engine, Engine::with_disk), prepared))
    }
}

/// Fits the model with its tower and its drafters, or else with fewer, unless the user asked for them. The
/// tower goes first, since it is of no use to most requests.
pub fn fit_companions<'a>(
    guard: &Guard,
    plain: &Blueprint<'a>,
    (mut tower, mut drafters): (Option<&'a Tower>, &'a [DraftFiles]),
    options: Options,
    serving: Serving,
) -> Result<(Blueprint<'a>, &'a [DraftFiles], Options)> {
    let (wanted, found_tower) = (drafters, tower);
    loop {
        let mut blueprint = plain.with_drafters(drafters)?;
        if let Some(tower) = tower {
            blueprint = blueprint.with_tower(&tower.files)?;
        }
        match guard.fit(&blueprint, options, Some(serving.sharing)) {
            Ok(options) => {
                if found_tower.is_some() && tower.is_none() {
                    report::note(
                        "warning: there is no memory left for images; lower -c or --image-max-tokens",
                    );
                }
                for name in drafting::describe(&wanted[drafters.len()..]) {
                    report::note(format_args!("warning: there is no memory left to draft with {name}"));
                }
                return Ok((blueprint, drafters, options));
            }
            Err(_) if tower.take_if(|tower| !tower.is_needed).is_some() => {}
            Err(error) if drafters.is_empty() || serving.drafts.insists() => return Err(error),
            Err(_) => (tower, drafters) = (found_tower, &drafters[..drafters.len() - 1]),
        }
    }
}

/// As [`model`], but over the guard's ranks if it has any.
pub fn backend(
    blueprint: &Blueprint,
    options: &Options,
    guard: &Guard,
    device: Box<dyn Device>,
    on_progress: &dyn Fn(f32),
) -> Result<Box<dyn Backend>> {
    Ok(match guard.team() {
        Some(team) => Box::new(ranks::load(team, blueprint, options, device, on_progress)?),
        None => Box::new(model(blueprint, options, guard, device, on_progress)?),
    })
}

/// Loads a checked model onto a device with the options that `guard` fitted, and logs what it takes.
pub fn model(
    blueprint: &Blueprint,
    options: &Options,
    guard: &Guard,
    device: Box<dyn Device>,
    on_progress: &dyn Fn(f32),
) -> Result<Model> {
    let (started, device_name) = (Instant::now(), device.describe());
    let model = Model::load_reporting(blueprint, options, device, on_progress)?;
    let (spec, plan) = (model.spec(), model.plan());
    report::note(format_args!(
        "loaded {} ({} parameters) in {:.1} s on {device_name}, with {} tokens of context",
        spec.architecture,
        count(blueprint.parameters()),
        started.elapsed().as_secs_f32(),
        plan.context_len,
    ));
    report::note(format_args!("memory: budget {}; plan {}", guard.budget(), memory::describe(plan)));
    warn_of_context(spec, plan);
    Ok(model)
}

pub fn warn_of_context(spec: &ModelSpec, plan: &MemoryPlan) {
    if plan.context_len > spec.context_len {
        report::note(format_args!("warning: the model was made for at most {} tokens", spec.context_len));
    }
}
