//! A server process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};

use ettin_testkit::Tiny;
use ettin_testkit::http::{Client, PATIENCE, Response, until};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const CHAT: &str = "/v1/chat/completions";
pub const TEXT: &str = "/v1/completions";

pub fn serve() -> Command {
    let mut command = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
    command.arg("serve");
    command
}

/// The one line with which a server refuses to start.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    failure(command.args(["--port", "0"]))
}

/// The one line with which `command` fails.
#[track_caller]
pub fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && error.lines().count() == 1, "{error}");
    error
}

pub fn tiny_model() -> TempDir {
    Tiny::qwen3().folder()
}

/// A body for either route: a seeded request for 24 tokens, with these fields on top.
pub fn request(fields: Value) -> Value {
    let mut body = json!({
        "messages": [{"role": "user", "content": "Hello"}], "prompt": "Hello",
        "max_tokens": 24, "seed": 1, "ignore_eos": true,
    });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

pub struct Server {
    process: Child,
    log: Receiver<String>,
    client: Client,
    /// What it said before it listened.
    pub start_log: Vec<String>,
}

impl Server {
    pub fn spawn(command: &mut Command, address: String) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (sender, log) = channel();
        let lines = BufReader::new(process.stderr.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, log, client: Client::new(address), start_log: Vec::new() }
    }

    /// Starts on a free port, and waits until the model has loaded.
    pub fn start(command: &mut Command) -> Self {
        let mut server = Self::spawn(command.args(["--port", "0"]), String::new());
        server.start_log = server.wait_for_log("listening on");
        let line = server.start_log.last().unwrap();
        server.client.address =
            line.split_whitespace().find_map(|word| word.strip_prefix("http://")).unwrap().to_owned();
        server
    }

    pub fn tiny(options: &[&str]) -> (Self, TempDir) {
        let model = tiny_model();
        (Self::start(serve().args(["-t", "1", "-m"]).arg(model.path()).args(options)), model)
    }

    /// The lines up to the first that holds `text`.
    pub fn wait_for_log(&self, text: &str) -> Vec<String> {
        let mut lines = Vec::new();
        while let Ok(line) = self.log.recv_timeout(PATIENCE) {
            lines.push(line);
            if lines[lines.len() - 1].contains(text) {
                return lines;
            }
        }
        panic!("the log has no {text:?}: {lines:?}");
    }

    pub fn post(&self, path: &str, fields: Value) -> Response {
        self.client.post(path, request(fields))
    }

    pub fn send_signal(&self, name: &str) {
        let signal = if name == "INT" { libc::SIGINT } else { libc::SIGTERM };
        // SAFETY: `kill` takes no pointer, and the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.process.id().cast_signed(), signal) }, 0);
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        until(|| self.process.try_wait().unwrap())
    }

    pub fn signal(&mut self, name: &str) -> ExitStatus {
        self.send_signal(name);
        self.exit_status()
    }
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The text in a reply or a chunk of either route.
pub fn text_of(reply: &Value) -> &str {
    let choice = &reply["choices"][0];
    let places = [&choice["message"]["content"], &choice["delta"]["content"], &choice["text"]];
    places.into_iter().find_map(Value::as_str).unwrap_or_default()
}
