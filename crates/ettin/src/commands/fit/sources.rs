//! From a name, a path or a repository to the model that is asked about.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use ettin_fit::Subject;
use ettin_formats::{Checkpoint, has_header_within};

use crate::args::ModelArgs;
use crate::report;

/// `MODEL:FORMAT`, unless the whole is a path.
pub fn split_format(text: &str) -> (&str, Option<&str>) {
    text.rsplit_once(':')
        .filter(|_| !Path::new(text).exists())
        .map_or((text, None), |(name, format)| (name, Some(format)))
}

/// A path if there is one, and else a model of the catalogue.
pub fn named(name: &str) -> Result<Subject> {
    let path = Path::new(name);
    // A folder that holds no model may have a catalogue model's name.
    if path.exists() && (!is_bare(path) || path.join("config.json").exists() || Subject::named(name).is_err())
    {
        return local(path);
    }
    Subject::named(name).map_err(|error| {
        match name.contains('/') || name.ends_with(".gguf") || name.ends_with(".json") {
            true => anyhow!("{name} is no file or folder, and {error}; for a model on Hugging Face, use -hf"),
            false => error.into(),
        }
    })
}

pub fn read(model: &ModelArgs) -> Result<Subject> {
    if let Some(path) = &model.model {
        model.check_exists()?;
        return local(path);
    }
    let settings = ettin_hub::Settings::from_env()?;
    if model.offline || settings.offline {
        return of_files(&model.name(), &[(String::new(), crate::download::resolve(&model.hub_request())?)]);
    }
    let folder = tempfile::tempdir().context("a temporary folder cannot be made; set TMPDIR")?;
    report::note(format_args!("reading the headers of {}", model.name()));
    let copies =
        ettin_hub::fetch_headers(&model.hub_request(), &settings, folder.path(), &has_header_within)?;
    of_files(&model.name(), &copies)
}

fn has(extension: &str, path: &Path) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// Whether it is a folder without weights.
fn is_bare(path: &Path) -> bool {
    let is_weights = |file: PathBuf| has("safetensors", &file) || has("gguf", &file);
    path.read_dir().is_ok_and(|entries| !entries.flatten().map(|entry| entry.path()).any(is_weights))
}

fn local(path: &Path) -> Result<Subject> {
    let name = path.display().to_string();
    match path.join("config.json") {
        _ if has("json", path) && path.is_file() => {
            Ok(Subject::of_settings(&name, &Checkpoint::of_config(path))?)
        }
        config if is_bare(path) && config.is_file() => {
            Ok(Subject::of_settings(&name, &Checkpoint::of_config(&config))?)
        }
        _ => of_files(&name, &[(String::new(), path.to_owned())]),
    }
}

/// Each model has a branch. Those that would not run are left out with a warning, unless none would.
fn of_files(name: &str, models: &[(String, PathBuf)]) -> Result<Subject> {
    let (mut subject, mut failures) = (None, Vec::new());
    for (branch, path) in models {
        let mut add = || {
            let checkpoint = Checkpoint::open(path)?;
            let label = match checkpoint.files().first() {
                Some(file) if checkpoint.gguf().is_some() => {
                    file.file_name().unwrap_or_default().to_string_lossy().into_owned()
                }
                _ if !["", "main"].contains(&&branch[..]) => branch.clone(),
                _ => if checkpoint.is_pack() { "pack" } else { "checkpoint" }.to_owned(),
            };
            match &mut subject {
                None => subject = Some(Subject::of_files(name, &label, &checkpoint)?),
                Some(subject) => subject.add_files(&label, &checkpoint)?,
            }
            anyhow::Ok(())
        };
        failures.extend(add().err());
    }
    let Some(subject) = subject else {
        return Err(failures
            .into_iter()
            .next()
            .unwrap_or_else(|| anyhow!("{name} has no model on any branch")));
    };
    for failure in &failures {
        report::note(format_args!("warning: left out: {}", report::causes(failure)));
    }
    Ok(subject)
}
