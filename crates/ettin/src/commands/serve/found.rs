//! Models that are named in one word, or found in a folder or in the download cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ettin_formats::Checkpoint;
use ettin_model::ModelSpec;

use crate::args::ModelArgs;
use crate::files::under_home;
use crate::report;

#[derive(Clone)]
pub struct Named {
    pub names: Vec<String>,
    pub source: ModelArgs,
}

impl Named {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let is_whole = |(names, place): &(&str, &str)| {
            !place.is_empty() && names.split(',').all(|name| !name.trim().is_empty())
        };
        let (names, place) =
            text.split_once('=').filter(is_whole).ok_or("give NAME=PATH or NAME=hf:REPO[:QUANT]")?;
        let hf_repo = place
            .split_once(':')
            .filter(|(start, _)| start.eq_ignore_ascii_case("hf"))
            .map(|(_, repo)| repo.to_owned());
        let source = ModelArgs {
            model: hf_repo.is_none().then(|| under_home(place)),
            hf_repo,
            ..ModelArgs::default()
        };
        Ok(Self { names: names.split(',').map(str::to_owned).collect(), source })
    }

    /// Fails unless `path` is a model that can run.
    fn checked(name: String, path: PathBuf) -> Result<Self> {
        ModelSpec::read(&Checkpoint::open(&path)?)?;
        Ok(Self { names: vec![name], source: ModelArgs { model: Some(path), ..ModelArgs::default() } })
    }
}

/// The checkpoints, packs and GGUF models at `path`, or up to `depth` folders down.
fn models_at(path: PathBuf, depth: usize) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !path.is_dir() {
        return Vec::from_iter(ettin_hub::is_gguf_model(&name.to_lowercase()).then_some(path));
    }
    let mut inside: Vec<_> =
        path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    if path.join("config.json").exists()
        && inside
            .iter()
            .any(|file| file.extension().is_some_and(|own| own.eq_ignore_ascii_case("safetensors")))
    {
        return vec![path];
    }
    inside.sort();
    inside.into_iter().filter(|_| depth > 0).flat_map(|path| models_at(path, depth - 1)).collect()
}

/// A folder's name, or a GGUF's without its ending and its shard's number.
fn short_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_gguf = |(_, ending): &(&str, &str)| ending.eq_ignore_ascii_case("gguf");
    let stem = name.rsplit_once('.').filter(is_gguf).map_or(&*name, |(stem, _)| stem);
    stem.split_once("-00001-of-").map_or(stem, |(start, _)| start).to_owned()
}

/// As in llama-server, a subfolder with one model gives it its name.
pub fn in_folder(folder: &Path) -> Result<Vec<Named>> {
    folder.read_dir().with_context(|| format!("{}: cannot be used as --models-dir", folder.display()))?;
    let paths = models_at(folder.to_owned(), 2);
    let check = |path: &PathBuf| {
        let is_alone = |parent: &&Path| {
            *parent != folder && paths.iter().filter(|path| path.starts_with(parent)).count() == 1
        };
        let named_after = path.parent().filter(|parent| path.is_file() && is_alone(parent)).unwrap_or(path);
        let checked = Named::checked(short_name(named_after), path.clone());
        checked.inspect_err(|error| report::note(format_args!("warning: a model is left out: {error}"))).ok()
    };
    let mut models: Vec<_> = paths.iter().filter_map(check).collect();
    let names = Vec::from_iter(models.iter().map(|model| model.names[0].to_lowercase()));
    for (Named { names: own, source }, name) in models.iter_mut().zip(&names) {
        if names.iter().filter(|other| *other == name).count() > 1 {
            own[0] = Path::new(&source.name()).strip_prefix(folder)?.display().to_string();
        }
    }
    ensure!(!models.is_empty(), "{}: holds no GGUF file, pack or checkpoint that can run", folder.display());
    Ok(models)
}

/// Each under the name that `-hf` takes. Other programs keep other kinds of model there, so those get no warning.
pub fn in_cache() -> Result<Vec<Named>> {
    let (mut repos, mut models) = (ettin_hub::cached()?, Vec::<Named>::new());
    repos.sort();
    for (repo, snapshot) in repos {
        for path in
            models_at(snapshot.clone(), 2).into_iter().filter(|path| path.is_file() || *path == snapshot)
        {
            let tag = short_name(&path).rsplit(['-', '.']).next().unwrap_or_default().to_uppercase();
            let name = if path == snapshot { repo.clone() } else { format!("{repo}:{tag}") };
            if models.iter().all(|known| known.names[0] != name) {
                models.extend(Named::checked(name, path).ok());
            }
        }
    }
    Ok(models)
}
