//! The options of `ettin eval`, and what they ask for together.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use ettin_eval::BaseFile;

use super::output::Form;
use crate::args::{ComputeArgs, ModelArgs, limit, thread_count};

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("models").required(true).multiple(true),
    mut_arg("ctx_size", |arg| arg.help("Tokens in a chunk; 0 is the model's own limit [default: 512, or that of saved logits]")),
)]
pub struct Args {
    /// The text, in UTF-8; saved logits need none
    #[arg(short, long, value_name = "TEXT")]
    pub file: Option<PathBuf>,
    /// Use only the first N chunks [default: all]
    #[arg(long, value_name = "N", value_parser = chunk_count, allow_negative_numbers = true)]
    pub chunks: Option<usize>,
    /// What to compare with: a model's path, a REPO[:QUANT] on Hugging Face, or a file of saved logits
    #[arg(long, value_name = "BASE")]
    base: Option<PathBuf>,
    /// Save the base's logits in a new file, or without --base the model's own
    #[arg(long, value_name = "FILE", visible_aliases = ["kl-divergence-base", "save-all-logits"])]
    save_base: Option<PathBuf>,
    /// As in llama-perplexity, read --kl-divergence-base and compare with it
    #[arg(long, requires = "save_base", conflicts_with = "base")]
    kl_divergence: bool,
    /// Keep activations and caches in f32, to measure the weights' loss alone; slow
    #[arg(long)]
    pub exact: bool,
    /// The form of standard output
    #[arg(short, long, value_enum, ignore_case = true, default_value = "md")]
    pub output: Form,
    /// Also write the results to a .md, .csv, .json or .svg file; may be repeated
    #[arg(long, value_name = "FILE")]
    pub out: Vec<PathBuf>,
    /// One or more GGUF files, EXL3 packs or checkpoint folders; may be repeated
    #[arg(short, long, value_name = "PATH", num_args = 1.., group = "models", help_heading = "Model")]
    model: Vec<PathBuf>,
    /// One or more models on Hugging Face; also spelled -hf
    #[arg(long, value_name = "REPO[:QUANT]", num_args = 1.., group = "models", help_heading = "Model")]
    hf_repo: Vec<String>,
    /// The exact GGUF file in the repository of -hf
    #[arg(long, value_name = "FILE", requires = "hf_repo", help_heading = "Model")]
    hf_file: Option<String>,
    /// A branch, tag or commit of the repository of -hf
    #[arg(long, value_name = "REVISION", requires = "hf_repo", help_heading = "Model")]
    hf_revision: Option<String>,
    /// Use only the download cache
    #[arg(long, help_heading = "Model")]
    offline: bool,
    #[command(flatten)]
    pub compute: ComputeArgs,
    /// CPU threads [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = thread_count())]
    pub threads: Option<usize>,
}

fn chunk_count(text: &str) -> Result<usize, &'static str> {
    limit(text).ok().filter(|&count| count > 0).ok_or("give a number from 1 up, or -1 for all")
}

/// What the models are compared with.
pub enum BaseSource {
    Model(ModelArgs),
    Saved(String, BaseFile),
}

impl Args {
    fn at_path(&self, path: &Path) -> ModelArgs {
        ModelArgs { model: Some(path.to_owned()), offline: self.offline, ..ModelArgs::default() }
    }

    fn on_hub(&self, repo: &str) -> ModelArgs {
        ModelArgs { hf_repo: Some(repo.to_owned()), offline: self.offline, ..ModelArgs::default() }
    }

    /// Those of `-m`, and then those of `-hf`.
    pub fn models(&self) -> Vec<ModelArgs> {
        let remote = self.hf_repo.iter().map(|repo| ModelArgs {
            hf_file: self.hf_file.clone(),
            hf_revision: self.hf_revision.clone(),
            ..self.on_hub(repo)
        });
        self.model.iter().map(|path| self.at_path(path)).chain(remote).collect()
    }

    /// The file in which to save logits.
    pub fn save_path(&self) -> Option<&Path> {
        self.save_base.as_deref().filter(|_| !self.kl_divergence)
    }

    pub fn base_source(&self) -> Result<Option<BaseSource>> {
        let Some(path) = self.base.as_ref().or(self.save_base.as_ref().filter(|_| self.kl_divergence)) else {
            ensure!(
                self.save_base.is_none() || self.models().len() == 1,
                "--save-base takes one model's logits; name that model with --base"
            );
            return Ok(None);
        };
        let name = path.display().to_string();
        if self.kl_divergence || path.is_file() && File::open(path).is_ok_and(|file| BaseFile::is_one(&file))
        {
            ensure!(self.save_path().is_none(), "{name}: holds saved logits already; leave out --save-base");
            let file = File::open(path).with_context(|| format!("{name}: cannot be read"))?;
            let saved = BaseFile::open(file).with_context(|| name.clone())?;
            return Ok(Some(BaseSource::Saved(name, saved)));
        }
        // A mistyped file in a folder that exists is not looked for on the hub.
        let is_repo =
            path.is_relative() && path.iter().count() == 2 && !path.parent().is_some_and(Path::exists);
        Ok(Some(BaseSource::Model(if is_repo { self.on_hub(&name) } else { self.at_path(path) })))
    }
}
