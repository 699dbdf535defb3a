//! The options that say where a server listens, and who may use it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ettin_server::{Access, Server};

use crate::files::read_text;

/// How a front end in a container reaches this machine. Nobody can register these names.
const CONTAINER_HOSTS: [&str; 2] = ["host.docker.internal", "host.containers.internal"];

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// The address to listen on; 0.0.0.0 lets anyone on your network in
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes any that is free
    #[arg(long, default_value = "8080")]
    port: u16,
    /// Requests need one of these keys
    #[arg(
        long,
        value_name = "KEY,...",
        value_delimiter = ',',
        env = "LLAMA_API_KEY",
        hide_env_values = true
    )]
    api_key: Vec<String>,
    /// A file with such a key on each line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Web pages of these origins may call the server; * is all
    #[arg(long, value_name = "ORIGIN,...", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// Without a key, answer to these host names too; * is all
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    allow_host: Vec<String>,
}

impl AccessArgs {
    pub fn bind(&self) -> Result<Server> {
        Ok(Server::bind(&self.host, self.port)?)
    }

    pub fn read(&self) -> Result<Access> {
        let mut api_keys: Vec<String> = self.api_key.iter().map(|key| key.trim().to_owned()).collect();
        if let Some(path) = &self.api_key_file {
            let (text, known) = (read_text(path)?, api_keys.len());
            let is_key = |line: &&str| !line.is_empty() && !line.starts_with('#');
            api_keys.extend(text.lines().map(str::trim).filter(is_key).map(str::to_owned));
            ensure!(api_keys.len() > known, "{}: holds no key; put one on each line", path.display());
        }
        // An unset shell variable must not leave a server open that was meant to be closed.
        let is_sendable =
            |key: &String| !key.is_empty() && key.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        ensure!(
            api_keys.iter().all(is_sendable),
            "an API key is empty, or has other characters than printable ASCII"
        );
        for origin in &self.allow_origin {
            let is_origin =
                origin.split_once("://").is_some_and(|(_, rest)| !rest.trim_end_matches('/').contains('/'));
            ensure!(
                is_origin || origin == "*",
                "--allow-origin {origin} is not an origin, such as https://chat.example.org"
            );
        }

        let own = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let (own, on_link) = (own.trim(), format!("{}.local", own.trim()));
        let hosts = [&self.host, own, &on_link].into_iter().chain(CONTAINER_HOSTS).map(str::to_owned);
        Ok(Access {
            api_keys,
            fetches_private: false,
            origins: self.allow_origin.clone(),
            hosts: hosts.chain(self.allow_host.clone()).collect(),
        })
    }
}
