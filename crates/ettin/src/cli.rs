//! The command line. It is public only so that the binary can call it.

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::{commands, ranks, report, spelling};

/// Runs language models from GGUF, EXL3 and safetensors.
#[derive(Parser)]
#[command(name = "ettin", version, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    report::use_stderr();
    let words = spelling::respell(&Cli::command(), std::env::args_os());
    let result = match Cli::try_parse_from(&words) {
        Ok(cli) => ranks::run(cli.command, &words[2..]),
        Err(error)
            if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => Err(spelling::usage_error(&error)),
    };
    match result {
        Err(error) if !report::is_closed_pipe(&error) => {
            report::error(&error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
