//! `resolve` against a hub on the loopback interface.

mod cached;
mod choice;
mod mock;
mod python;
mod transfer;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use ettin_hub::{Error, Request, Settings, resolve};
use tempfile::TempDir;

use crate::mock::{Hub, REPO};

/// A checkpoint in two shards.
const CHECKPOINT: [&str; 5] = [
    "config.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
];

/// A hub, and a user with an empty cache.
struct World {
    hub: Hub,
    settings: Settings,
    log: Mutex<Vec<String>>,
    home: TempDir,
}

impl World {
    fn new(paths: &[&str]) -> Self {
        let (hub, home) = (Hub::start("127.0.0.1"), tempfile::tempdir().unwrap());
        hub.publish("main", paths);
        let mut settings = Settings::new(home.path().join("mon caché"), &hub.url);
        settings.retry_delay = Duration::from_millis(1);
        Self { hub, settings, log: Mutex::default(), home }
    }

    fn ask(&self, request: Request) -> Result<PathBuf, Error> {
        let result = resolve(&request, &self.settings, &|line| self.log.lock().unwrap().push(line.into()));
        if let Err(error) = &result {
            assert_eq!(error.to_string().lines().count(), 1, "{error}");
        }
        result
    }

    fn get(&self, tag: &str) -> Result<PathBuf, Error> {
        self.ask(request(tag))
    }

    fn get_offline(&self, tag: &str) -> Result<PathBuf, Error> {
        self.ask(Request { offline: true, ..request(tag) })
    }

    fn folder(&self) -> PathBuf {
        self.settings.cache.join("models--owner--model")
    }

    /// Where the cache keeps the content of `path`.
    fn blob(&self, path: &str) -> PathBuf {
        self.folder().join("blobs").join(mock::etag(path, &self.hub.content("main", path)))
    }

    fn leave_partial(&self, path: &str, bytes: &[u8]) {
        std::fs::create_dir_all(self.folder().join("blobs")).unwrap();
        std::fs::write(self.blob(path).with_extension("incomplete"), bytes).unwrap();
    }

    fn logged(&self, text: &str) -> usize {
        self.log.lock().unwrap().iter().filter(|line| line.contains(text)).count()
    }

    /// Checks that `snapshot` holds exactly `paths`, with their content on `branch`.
    fn assert_holds(&self, snapshot: &Path, branch: &str, paths: &[&str]) {
        let mut expected = paths.to_vec();
        expected.sort_unstable();
        assert_eq!(files_below(snapshot), expected);
        for path in paths {
            assert!(std::fs::read(snapshot.join(path)).unwrap() == self.hub.content(branch, path), "{path}");
        }
    }
}

fn request(tag: &str) -> Request {
    Request { repo: format!("{REPO}{tag}"), ..Request::default() }
}

fn files_below(folder: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            paths.extend(files_below(&entry.path()).iter().map(|path| format!("{name}/{path}")));
        } else {
            paths.push(name);
        }
    }
    paths.sort();
    paths
}

#[track_caller]
fn assert_fails(result: Result<PathBuf, Error>, text: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(text), "{message}");
}
