//! `ettin completions` and `ettin man`: the command line's own description, as shells and `man` read it.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// The folder for them, such as ~/.local/share/man/man1
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn completions(args: CompletionsArgs) -> Result<()> {
    // The generator panics if a write fails, so it is given one that cannot.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ettin", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man(ManArgs { out }: ManArgs) -> Result<()> {
    let written = std::fs::create_dir_all(&out).and_then(|()| clap_mangen::generate_to(Cli::command(), &out));
    written.with_context(|| format!("{}: cannot be written", out.display()))
}
