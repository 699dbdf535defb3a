//! `ettin serve`: the OpenAI-compatible server.

use anyhow::Result;
use ettin_server::Server;

use crate::args::EngineArgs;
use crate::generation::SamplingArgs;
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 lets anyone on your network in
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes any that is free
    #[arg(long, default_value = "8080")]
    port: u16,
    /// The model's name in the API [default: as given to -m or -hf]
    #[arg(short, long, value_name = "NAME")]
    alias: Option<String>,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

pub fn run(args: Args) -> Result<()> {
    let sampling = args.sampling.options()?;
    let name = args.alias.unwrap_or_else(|| args.engine.model.name());
    Server::bind(&args.host, args.port)?.run(name, move || {
        args.engine.generator(&sampling, |chat| {
            if !chat.has_template() {
                report::note(format_args!("warning: {}", ettin_chat::Error::NoTemplate));
            }
            Ok(())
        })
    })
}
