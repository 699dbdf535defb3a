//! Finds and runs the programs under test.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub fn check_exists(path: &Path) -> Result<()> {
    ensure!(path.is_file(), "{} is not a file; give the path of the program itself", path.display());
    Ok(())
}

/// The standard output of a successful run.
pub fn output(command: &mut Command) -> Result<String> {
    both_outputs(command).map(|[out, _]| out)
}

/// That, and its standard error.
pub fn both_outputs(command: &mut Command) -> Result<[String; 2]> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let last_line = errors.trim().lines().last().unwrap_or("no message");
    ensure!(output.status.success(), "{name} failed ({}): {last_line}", output.status);
    Ok([String::from_utf8_lossy(&output.stdout).into_owned(), errors.into_owned()])
}

/// Under `cargo run` this builds ettin with these `features`, so that a stale program is never measured.
pub fn find_ettin(features: &str) -> Result<PathBuf> {
    let Some(cargo) = std::env::var_os("CARGO") else {
        let sibling = std::env::current_exe()?.with_file_name("ettin");
        ensure!(sibling.is_file(), "there is no {}; build it, or give --ettin PATH", sibling.display());
        return Ok(sibling);
    };
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }
    let mut build = Command::new(cargo);
    build.args(["build", "--release", "--features", features, "--message-format=json-render-diagnostics"]);
    build.args(["--manifest-path", concat!(env!("CARGO_MANIFEST_DIR"), "/../ettin/Cargo.toml")]);
    // Some build scripts watch the variables that `cargo run` sets, and would build again.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            build.env_remove(name);
        }
    }
    let messages = output(build.stderr(Stdio::inherit()))?;
    let artifact = messages.lines().rev().find_map(|line| serde_json::from_str::<Artifact>(line).ok());
    Ok(artifact.context("cargo built no program; give --ettin PATH")?.executable)
}
