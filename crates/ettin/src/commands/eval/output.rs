//! Where the results go, and in which forms.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ettin_eval::Report;
use tempfile::NamedTempFile;

use super::Args;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Form {
    Md,
    Csv,
    Json,
    Svg,
}

impl Form {
    fn of(path: &Path) -> Result<Self> {
        let form = path.extension().and_then(|ending| Self::from_str(ending.to_str()?, true).ok());
        form.with_context(|| format!("{}: --out must end in .md, .csv, .json or .svg", path.display()))
    }

    fn render(self, report: &Report) -> String {
        match self {
            Self::Md => report.markdown(),
            Self::Csv => report.csv(),
            Self::Json => report.json(),
            Self::Svg => report.svg(),
        }
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    // As for any new file, the umask decides who may read it.
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(path.with_file_name("."))
}

fn unwritable(path: &Path) -> String {
    format!("{}: cannot be written", path.display())
}

/// Finds what would go wrong before hours are spent.
pub fn check(args: &Args, has_base: bool) -> Result<()> {
    let mut forms = vec![args.output];
    let text = args.file.as_ref().and_then(|text| text.canonicalize().ok());
    for path in &args.out {
        forms.push(Form::of(path)?);
        ensure!(path.is_file() || !path.exists(), "{}: it is not a regular file", unwritable(path));
        let is_text = text.is_some() && path.canonicalize().ok() == text;
        ensure!(!is_text, "{}: is the text; choose another --out", path.display());
        temporary_beside(path)
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(|| unwritable(path))?;
    }
    ensure!(has_base || !forms.contains(&Form::Svg), "an SVG shows divergence, so it needs --base");
    Ok(())
}

/// Tries every destination, so that one failure does not lose the results.
pub fn write(args: &Args, report: &Report) -> Result<()> {
    let printed = io::stdout().write_all(args.output.render(report).as_bytes());
    let save = |path: &Path| -> Result<()> {
        let mut file = temporary_beside(path)?;
        file.write_all(Form::of(path)?.render(report).as_bytes())?;
        file.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    let saved = args.out.iter().map(|path| save(path).with_context(|| unwritable(path)));
    saved.collect::<Vec<_>>().into_iter().chain([printed.map_err(Into::into)]).collect()
}
