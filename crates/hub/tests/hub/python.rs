//! The cache is shared with `huggingface_hub`, in both directions.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::mock::REPO;
use crate::{CHECKPOINT, World, files_below};

/// Runs `snapshot_download`, then checks that the client finds nothing wrong with the cache.
fn snapshot_download(python: &Path, world: &World, offline: bool) -> PathBuf {
    let code = "import sys, huggingface_hub as hub; \
                print(hub.snapshot_download(sys.argv[1]), end=''); \
                assert not hub.scan_cache_dir().warnings";
    let output = Command::new(python)
        .args(["-X", "utf8", "-c", code, REPO])
        .env_clear()
        .env("HOME", world.home.path())
        .env("HF_HUB_CACHE", &world.settings.cache)
        .env("HF_ENDPOINT", &world.hub.url)
        .env("HF_HUB_OFFLINE", offline.to_string())
        .env("HF_HUB_DISABLE_TELEMETRY", "1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().into()
}

#[test]
fn each_client_writes_the_same_cache_and_uses_the_other_s() {
    let Some(python) = ettin_testkit::outside("ETTIN_TEST_PYTHON") else { return };
    let paths = [&CHECKPOINT[..], &["drafter/small model.safetensors"]].concat();
    let (ours, theirs) = (World::new(&paths), World::new(&paths));
    let (our_snapshot, their_snapshot) = (ours.get("").unwrap(), snapshot_download(&python, &theirs, false));

    assert_eq!(files_below(&ours.folder()), files_below(&theirs.folder()));
    for path in files_below(&ours.folder()) {
        let [ours, theirs] = [&ours, &theirs].map(|world| world.folder().join(&path));
        assert_eq!(ours.read_link().ok(), theirs.read_link().ok(), "{path}");
        assert!(std::fs::read(ours).unwrap() == std::fs::read(theirs).unwrap(), "{path}");
    }
    let locks = |world: &World| files_below(&world.settings.cache.join(".locks"));
    assert_eq!(locks(&ours), locks(&theirs));

    for offline in [true, false] {
        ours.hub.take_seen("");
        assert_eq!(snapshot_download(&python, &ours, offline), our_snapshot);
        assert!(ours.hub.take_seen("/resolve/").is_empty());
    }
    theirs.hub.take_seen("");
    assert_eq!(theirs.get_offline("").unwrap(), their_snapshot);
    assert_eq!(theirs.get("").unwrap(), their_snapshot);
    assert!(theirs.hub.take_seen("/resolve/").is_empty());
}
