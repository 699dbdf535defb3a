//! The options of speculative decoding, and the choice of drafters to load.

use std::mem::discriminant;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, ValueEnum};
use ettin_chat::Chat;
use ettin_engine::{MAX_DRAFT_LEN, Speculation};
use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, DraftFiles, DrafterSpec};

use crate::args::ModelArgs;
use crate::report;

/// llama.cpp's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum SpecType {
    None,
    #[value(alias = "mtp")]
    DraftMtp,
    #[value(alias = "dflash", alias = "draft-dflash2")]
    DraftDflash,
    /// Not supported
    #[value(aliases = ["draft-dspark"], hide = true)]
    DraftEagle3,
    #[value(alias = "draft")]
    DraftSimple,
    #[value(aliases = ["ngram", "ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-cache"])]
    NgramMod,
}

impl SpecType {
    fn of(spec: &DrafterSpec) -> Self {
        match spec {
            DrafterSpec::Heads(_) => Self::DraftMtp,
            DrafterSpec::Block(_) => Self::DraftDflash,
            DrafterSpec::Model(_) => Self::DraftSimple,
        }
    }

    /// What marks its GGUF in a model's repository.
    fn companion(self) -> Option<&'static str> {
        [(Self::DraftMtp, "mtp-"), (Self::DraftDflash, "dflash-")]
            .into_iter()
            .find(|&(kind, _)| kind == self)
            .map(|(_, word)| word)
    }

    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Drafts (they change the speed, and never the reply)")]
pub struct DraftArgs {
    /// The most drafts in a step, of any kind; 0 turns drafting off [default: 15]
    #[arg(long, value_name = "N")]
    num_draft: Option<usize>,
    /// The kinds of drafter to use [default: n-grams, and those that come with the model]
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', ignore_case = true, action = ArgAction::Set)]
    spec_type: Vec<SpecType>,
    /// The most drafts in a step from a network; it does not limit n-grams [default: 15]
    #[arg(long, value_name = "N", aliases = ["draft-max", "draft", "draft-n"])]
    spec_draft_n_max: Option<usize>,
    /// Draft from an n-gram only if this many tokens followed it
    #[arg(long, value_name = "N", default_value = "0")]
    spec_ngram_mod_n_min: usize,
    /// The most drafts in a step from an n-gram [default: 15]
    #[arg(long, value_name = "N")]
    spec_ngram_mod_n_max: Option<usize>,
    /// A small model, DFlash or a GGUF of heads to draft with; also spelled -md
    #[arg(long, value_name = "PATH", alias = "spec-draft-model")]
    model_draft: Option<PathBuf>,
    /// The same from Hugging Face; also spelled -hfd
    #[arg(long, value_name = "REPO[:QUANT]", conflicts_with = "model_draft")]
    hf_repo_draft: Option<String>,
}

impl DraftArgs {
    /// These options, less the drafter that they name for one model.
    pub fn for_any_model(&self) -> Self {
        Self { model_draft: None, hf_repo_draft: None, ..self.clone() }
    }

    /// Whoever asks only for a kind that is not supported gets the default ones.
    fn allows(&self, kind: SpecType) -> bool {
        self.spec_type.iter().all(|&own| own == SpecType::DraftEagle3) || self.spec_type.contains(&kind)
    }

    pub fn speculation(&self) -> Speculation {
        let most = |own: Option<usize>| own.into_iter().chain(self.num_draft).fold(MAX_DRAFT_LEN, usize::min);
        Speculation {
            max_len: most(self.spec_draft_n_max),
            max_ngram_len: if self.allows(SpecType::NgramMod) { most(self.spec_ngram_mod_n_max) } else { 0 },
            min_ngram_len: self.spec_ngram_mod_n_min,
            is_fixed: false,
        }
    }

    /// Whether the user asked for a network by name or by kind, so that doing without it would be a surprise.
    pub fn insists(&self) -> bool {
        let is_network =
            |kind: &SpecType| !matches!(kind, SpecType::None | SpecType::NgramMod | SpecType::DraftEagle3);
        self.model_draft.is_some() || self.hf_repo_draft.is_some() || self.spec_type.iter().any(is_network)
    }

    /// The drafters to load with the model in `checkpoint`, each checked against it. One that merely lies
    /// there and cannot be used is left out with a warning.
    pub fn find(
        &self,
        checkpoint: &Checkpoint,
        blueprint: &Blueprint,
        model: &ModelArgs,
    ) -> Result<Vec<DraftFiles>> {
        if self.speculation().max_len == 0 || self.spec_type == [SpecType::None] {
            return Ok(Vec::new());
        }
        let checked = |files: DraftFiles| {
            blueprint.with_drafters(std::slice::from_ref(&files)).map(drop).map(|()| files)
        };
        let open = |path: &PathBuf| DraftFiles::open(path, checkpoint, blueprint.spec()).and_then(checked);
        let request = |repo: &String| ettin_hub::Request {
            repo: repo.clone(),
            offline: model.offline,
            ..Default::default()
        };
        let fetched =
            self.hf_repo_draft.as_ref().map(|repo| crate::download::resolve(&request(repo))).transpose()?;
        let mut found = Vec::new();
        if let Some(path) = fetched.as_ref().or(self.model_draft.as_ref()) {
            let files = open(path)?;
            let kind = SpecType::of(files.spec());
            ensure!(
                self.allows(kind),
                "{} is for --spec-type {}, which is not among those given",
                path.display(),
                kind.name()
            );
            if let (SpecType::DraftSimple, Some(small)) = (kind, files.checkpoint()) {
                check_tokens(checkpoint, small).with_context(|| path.display().to_string())?;
            }
            found.push(files);
        }

        let within =
            DraftFiles::within(checkpoint, blueprint.spec()).transpose().map(|files| files.and_then(checked));
        for files in within.into_iter().chain(DraftFiles::beside(checkpoint).iter().map(open)) {
            let is_new = |files: &DraftFiles| {
                found.iter().all(|known| discriminant(known.spec()) != discriminant(files.spec()))
            };
            match files {
                Ok(files) if self.allows(SpecType::of(files.spec())) && is_new(&files) => found.push(files),
                Ok(_) => {}
                Err(error) => report::note(format_args!("warning: a drafter is left out: {error}")),
            }
        }
        for &kind in self.spec_type.iter().filter(|kind| !matches!(kind, SpecType::None | SpecType::NgramMod))
        {
            if found.iter().any(|files| SpecType::of(files.spec()) == kind) {
                continue;
            }
            let is_on_hub = model.hf_repo.is_some() && checkpoint.gguf().is_some();
            match kind.companion().filter(|_| is_on_hub).map_or(Ok(None), |word| model.companion(word))? {
                Some(path) => found.push(open(&path)?),
                _ if kind == SpecType::DraftEagle3 => report::note(
                    "note: EAGLE and DSpark drafters are not supported, so that --spec-type is ignored",
                ),
                _ => report::note(format_args!(
                    "warning: this model has no drafter for --spec-type {}; name one with -md",
                    kind.name()
                )),
            }
        }
        Ok(found)
    }
}

/// A family's models may differ in their last, special tokens.
fn check_tokens(model: &Checkpoint, small: &Checkpoint) -> Result<()> {
    let [model, small] = [model, small].map(Chat::load);
    let (model, small) = (model?, small?);
    let differs = |&id: &u32| {
        let pieces = [&model, &small].map(|chat| chat.tokenizer().piece(id));
        pieces[0] != pieces[1] && pieces.iter().all(|piece| !piece.is_empty() && !piece.starts_with(b"<"))
    };
    if let Some(id) = (0..model.tokenizer().vocab_size() as u32).find(differs) {
        bail!("its token {id} is not the model's; a draft model needs the same tokenizer");
    }
    Ok(())
}

/// The drafters' names, for the log.
pub fn describe(drafters: &[DraftFiles]) -> Vec<String> {
    let describe = |files: &DraftFiles| match files.spec() {
        DrafterSpec::Heads(spec) => {
            let finer = if files.projection().is_some() { " with mtp_eh_proj.st" } else { "" };
            format!("{} MTP head{}{finer}", spec.count, if spec.count == 1 { "" } else { "s" })
        }
        DrafterSpec::Block(spec) => if spec.refinement.is_some() { "DFlash2" } else { "DFlash" }.to_owned(),
        DrafterSpec::Model(spec) => format!("a {} model", spec.architecture),
    };
    drafters.iter().map(describe).collect()
}
