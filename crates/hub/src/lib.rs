//! Resolves, downloads and caches models from Hugging Face. Internal to ettin.
//!
//! A request becomes a plan, the files of one commit that the model needs. The same rules plan from
//! the server's listing and from the cache, which has the layout of `huggingface_hub`.

mod api;
mod cache;
mod checkpoint;
mod download;
mod error;
mod gguf;
mod headers;
mod http;
mod listing;
mod offline;
mod plan;
mod progress;
mod settings;
mod spec;

use std::path::PathBuf;

pub use error::Error;
pub use gguf::is_model as is_gguf_model;
pub use headers::fetch_headers;
pub use http::tls;
pub use settings::Settings;

use crate::api::Api;
use crate::cache::Cache;
use crate::http::Client;
use crate::plan::Plan;
use crate::spec::Spec;

type Result<T> = std::result::Result<T, Error>;

/// Takes one line for the user.
pub type Log<'a> = &'a (dyn Fn(&str) + Sync);

/// A model on Hugging Face, as the command line names it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// `OWNER/NAME[:QUANT]`, from `-hf`.
    pub repo: String,
    /// An exact path in the repository, from `--hf-file`.
    pub file: Option<String>,
    /// A branch, tag or commit, from `--hf-revision`.
    pub revision: Option<String>,
    /// In place of the model, the GGUF that goes with it and has this in its name, such as `mtp-`.
    pub companion: Option<&'static str>,
    /// Use only the cache, from `--offline`.
    pub offline: bool,
}

/// Each cached repository, with the folder of its default branch.
pub fn cached() -> Result<Vec<(String, PathBuf)>> {
    let settings = Settings::from_env()?;
    let snapshot = |entry: std::fs::DirEntry| {
        let repo = entry.file_name().to_str()?.strip_prefix("models--")?.replacen("--", "/", 1);
        let cache = Cache::new(&settings.cache, &repo);
        Some((repo, cache.snapshot(&cache.commit_of(plan::DEFAULT_BRANCH)?)))
    };
    Ok(settings.cache.read_dir().into_iter().flatten().flatten().filter_map(snapshot).collect())
}

/// Returns the GGUF file (the first shard of a split set) or the snapshot folder, after downloading
/// what the cache lacks.
pub fn resolve(request: &Request, settings: &Settings, log: Log) -> Result<PathBuf> {
    let spec = Spec::parse(request)?;
    let cache = Cache::new(&settings.cache, &spec.repo);
    let finish = |plan: Plan| {
        if plan.listing.files.contains(plan::PRESET) {
            log(&format!("{}: preset.ini is not used; choose a model with :QUANT or --hf-file", spec.repo));
        }
        let snapshot = cache.snapshot(&plan.listing.commit);
        plan.gguf.map(|file| snapshot.join(file)).unwrap_or(snapshot)
    };

    let cached = offline::plan(&cache, &spec);
    if request.offline || settings.offline {
        return cached.map(finish);
    }
    let client = Client::new(settings, &spec.repo);
    let api = Api { client: &client, has_fallback: cached.is_ok() };
    match (plan::make(&api, &spec), cached) {
        (Ok(plan), _) => {
            download::fetch(&client, &cache, &plan, log)?;
            Ok(finish(plan))
        }
        (Err(error), Ok(plan)) if error.is_from_server() => {
            log(&format!("using the cached copy, because {error}"));
            Ok(finish(plan))
        }
        (Err(error), _) => Err(error),
    }
}
