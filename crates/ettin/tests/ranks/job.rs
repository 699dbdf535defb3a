//! Jobs of one rank or several.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};

use ettin_testkit::Tiny;
use ettin_testkit::http::{Client, PATIENCE, until};
use tempfile::TempDir;

pub const ETTIN: &str = env!("CARGO_BIN_EXE_ettin");

/// With its images beside it.
pub fn folder_of(tiny: &Tiny) -> TempDir {
    let folder = TempDir::new().unwrap();
    tiny.write_folder(folder.path());
    tiny.write_images(folder.path());
    folder
}

/// Over TCP on loopback, as root if need be.
pub fn mpirun() -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.env("ETTIN_DEVICE", "cpu").args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
    for setting in
        [["pml", "ob1"], ["btl", "self,tcp"], ["btl_tcp_if_include", "lo"], ["oob_tcp_if_include", "lo"]]
    {
        mpirun.arg("--mca").args(setting);
    }
    // hwloc's plug-ins would load the system's C++ library, which is too old for the tests' Vulkan driver.
    mpirun.env("HWLOC_PLUGINS_PATH", "/nonexistent").stdin(Stdio::null());
    mpirun
}

/// `ettin COMMAND -t 1 -m MODEL`, without MPI for one rank.
pub fn ettin(ranks: usize, command: &str, model: &Path) -> Command {
    let mut ettin = if ranks == 1 { ettin_testkit::on_cpu(ETTIN) } else { mpirun() };
    if ranks > 1 {
        ettin.args(["-n", &ranks.to_string(), ETTIN]);
    }
    ettin.args([command, "-t", "1", "-m"]).arg(model);
    ettin
}

pub struct Server {
    process: Child,
    log: Receiver<String>,
    pub client: Client,
    /// The ranks' processes, in order.
    pub ranks: Vec<i32>,
}

impl Server {
    /// Starts on a free port, and waits until the model has loaded.
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.args(["--port", "0"]).stderr(Stdio::piped()).spawn().unwrap();
        let (sender, log) = channel();
        let lines = BufReader::new(process.stderr.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).for_each(|line| _ = sender.send(line)));
        let mut server = Self { process, log, client: Client::new(""), ranks: Vec::new() };
        let line = server.wait_for_log("listening on");
        server.client.address =
            line.split(' ').find_map(|word| word.strip_prefix("http://")).unwrap().to_owned();
        server.ranks = ranks_of(server.process.id());
        server
    }

    pub fn wait_for_log(&self, text: &str) -> String {
        let mut lines = Vec::new();
        while let Ok(line) = self.log.recv_timeout(PATIENCE) {
            if line.contains(text) {
                return line;
            }
            lines.push(line);
        }
        panic!("the log has no {text:?}: {lines:#?}");
    }

    pub fn signal_rank(&self, rank: usize, signal: i32) {
        assert_eq!(send(self.ranks[rank], signal), 0);
    }

    /// Waits for the job to end, and checks that no rank outlives it.
    pub fn exit_status(&mut self) -> ExitStatus {
        let status = until(|| self.process.try_wait().unwrap());
        until(|| {
            self.ranks.iter().all(|&id| status_field(id, 0).is_none_or(|state| state == "Z")).then_some(())
        });
        status
    }

    pub fn stop(&mut self) {
        send(self.process.id().cast_signed(), libc::SIGTERM);
        self.exit_status();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            ranks_of(self.process.id()).into_iter().for_each(|id| _ = send(id, libc::SIGKILL));
            if self.ranks.is_empty() {
                let _ = self.process.kill();
            }
            let _ = self.process.wait();
        }
    }
}

fn send(process: i32, signal: i32) -> i32 {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(process, signal) }
}

/// A field of a process's status, counting from its state.
pub fn status_field(process: i32, index: usize) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    Some(status.rsplit_once(") ")?.1.split(' ').nth(index)?.to_owned())
}

fn ranks_of(launcher: u32) -> Vec<i32> {
    let all = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let rank = |id: i32| {
        let variables =
            String::from_utf8_lossy(&std::fs::read(format!("/proc/{id}/environ")).ok()?).into_owned();
        let rank =
            variables.split('\0').find_map(|variable| variable.strip_prefix("OMPI_COMM_WORLD_RANK="))?;
        Some((rank.parse::<usize>().ok()?, id))
    };
    let children = all.filter(|&id| status_field(id, 1) == Some(launcher.to_string()));
    std::collections::BTreeMap::from_iter(children.filter_map(rank)).into_values().collect()
}
