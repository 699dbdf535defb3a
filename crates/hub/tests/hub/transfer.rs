//! Downloads over connections and servers that misbehave.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use ettin_hub::Error;
use serde_json::json;

use crate::mock::{Fault, Hub, LARGE_BYTES};
use crate::{CHECKPOINT, World, assert_fails, files_below};

const FILE: &str = "m.gguf";

fn assert_arrives(world: &World) {
    world.assert_holds(world.get("").unwrap().parent().unwrap(), "main", &[FILE]);
    assert!(!world.blob(FILE).with_extension("incomplete").exists());
}

/// The `Range` of each request for a file since the last call.
fn ranges(world: &World) -> Vec<String> {
    let seen = world.hub.take_seen("/resolve/");
    seen.into_iter().map(|mut seen| seen.headers.remove("range").unwrap_or_default()).collect()
}

#[test]
fn resumes_after_a_cut_a_stall_and_an_overload() {
    let mut world = World::new(&[FILE]);
    world.settings.stall_timeout = Duration::from_secs(1);
    world.leave_partial(FILE, &world.hub.content("main", FILE)[..1000]);
    world.hub.fail("/tree/", [Fault::Status(503, ""), Fault::Cut(10)]);
    world.hub.fail("/resolve/", [Fault::Cut(500), Fault::Stall(200), Fault::Status(429, "")]);
    assert_arrives(&world);
    assert_eq!(ranges(&world), ["bytes=1000-", "bytes=1500-", "bytes=1700-", "bytes=1700-"]);
}

#[test]
fn any_mix_of_interruptions_ends_in_the_same_file() {
    let mut random = fastrand::Rng::with_seed(2);
    let world = World::new(&[FILE]);
    for _ in 0..25 {
        world.leave_partial(FILE, &world.hub.content("main", FILE)[..random.usize(..=LARGE_BYTES)]);
        let faults = (0..random.usize(..4)).map(|_| match (random.u8(..3), random.usize(..=LARGE_BYTES)) {
            (0, bytes) => Fault::Cut(bytes / 4),
            (1, bytes) => Fault::IgnoreRange(bytes),
            _ => Fault::Status(502, ""),
        });
        world.hub.clear_faults();
        world.hub.fail("/resolve/", faults);
        assert_arrives(&world);
        fs::remove_file(world.blob(FILE)).unwrap();
    }
}

#[test]
fn retries_last_as_long_as_they_bring_new_bytes() {
    let world = World::new(&[FILE]);
    world.hub.fail("/resolve/", vec![Fault::Cut(100); 20]);
    world.hub.fail("/resolve/", vec![Fault::IgnoreRange(300); 5]);
    assert!(matches!(world.get(""), Err(Error::Network { .. })));
    assert_eq!(ranges(&world).len(), 25);
    assert!(!world.blob(FILE).exists());

    world.hub.fail("/resolve/", [Fault::IgnoreRange(LARGE_BYTES)]);
    assert_arrives(&world);
    assert_eq!(ranges(&world), ["bytes=300-"]);
}

#[test]
fn wrong_bytes_never_get_the_name_of_the_file() {
    for path in ["config.json", CHECKPOINT[1]] {
        let world = World::new(&CHECKPOINT);
        world.hub.fail(&format!("/{path}"), [Fault::FlipByte]);
        assert_fails(world.get(""), &format!("{path} does not match its listed hash"));
        assert!(!world.blob(path).exists() && !world.blob(path).with_extension("incomplete").exists());
        world.assert_holds(&world.get("").unwrap(), "main", &CHECKPOINT);
    }
}

#[test]
fn a_wrong_reply_does_not_cost_the_bytes_so_far() {
    let world = World::new(&[FILE]);
    world.leave_partial(FILE, &world.hub.content("main", FILE)[..1000]);
    world.hub.fail("/resolve/", [Fault::Body("log in".into()), Fault::WrongRange]);
    assert_fails(world.get(""), "listed size");
    assert_fails(world.get(""), "another range");
    assert_arrives(&world);
    assert_eq!(ranges(&world), ["bytes=1000-"; 3]);
}

#[test]
fn a_damaged_partial_file_is_fetched_again() {
    for bytes in [1000, LARGE_BYTES, LARGE_BYTES + 1] {
        let world = World::new(&[FILE]);
        world.leave_partial(FILE, &vec![0; bytes]);
        assert_arrives(&world);
    }
}

#[test]
fn equal_and_empty_files_need_no_request() {
    let world = World::new(&[]);
    let files = [("a.safetensors", &b"same"[..]), ("b.safetensors", b"same"), ("merges.txt", b"")];
    world.hub.publish_files("main", files.map(|(path, bytes)| (path.into(), bytes.into())).into());
    world.assert_holds(&world.get("").unwrap(), "main", &files.map(|file| file.0));
    assert_eq!(ranges(&world).len(), 1);
    // Git's id of the empty file, which does not come from the mock's arithmetic.
    assert!(world.folder().join("blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391").exists());
}

#[test]
fn the_token_stays_with_the_endpoint() {
    let mut world = World::new(&[FILE]);
    world.settings.token = Some("made-up".into());
    let cdn = Hub::start("127.0.0.2");
    cdn.publish("main", &[FILE]);
    world.leave_partial(FILE, &world.hub.content("main", FILE)[..1000]);
    world.hub.fail("/resolve/", [Fault::Redirect("/renamed".into()), Fault::Redirect(cdn.url.clone())]);
    cdn.fail("/resolve/", [Fault::Redirect("/edge".into())]);
    assert_arrives(&world);

    let (at_hub, at_cdn) = (world.hub.take_seen(""), cdn.take_seen(""));
    assert_eq!((at_hub.len(), at_cdn.len()), (4, 2));
    assert!(at_hub.iter().all(|seen| seen.headers["authorization"] == "Bearer made-up"));
    assert!(at_cdn.iter().all(|seen| !seen.headers.contains_key("authorization")));
    assert!(at_cdn.iter().all(|seen| seen.headers["range"] == "bytes=1000-"));
}

#[test]
fn requests_go_through_the_proxy() {
    let mut world = World::new(&[FILE]);
    let proxy = Hub::start("127.0.0.1");
    proxy.publish("main", &[FILE]);
    world.settings.proxy = Some(ureq::Proxy::new(&proxy.url).unwrap());
    assert_arrives(&world);
    assert_eq!((world.hub.take_seen("").len(), proxy.take_seen("/resolve/").len()), (0, 1));
}

#[test]
fn space_is_checked_first_for_the_missing_bytes() {
    let world = World::new(&[FILE]);
    world.leave_partial(FILE, &[0; 1000]);
    let (size, oid) = (1u64 << 60, world.blob(FILE).file_name().unwrap().to_str().unwrap().to_owned());
    let listing = json!([{"type": "file", "path": FILE, "lfs": {"oid": oid, "size": size}}]);
    world.hub.fail("/tree/", [Fault::Body(listing.to_string())]);
    assert!(matches!(world.get(""), Err(Error::NoSpace { needed, .. }) if needed == size - 1000));
    assert!(ranges(&world).is_empty());
    assert_eq!(files_below(&world.settings.cache).len(), 1);
}

#[test]
fn waits_for_the_holder_of_the_lock_and_takes_its_file() {
    let world = World::new(&[FILE]);
    let locks = world.settings.cache.join(".locks/models--owner--model");
    fs::create_dir_all(&locks).unwrap();
    let lock =
        File::create(locks.join(world.blob(FILE).file_name().unwrap()).with_extension("lock")).unwrap();
    lock.lock().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_arrives(&world));
        let start = Instant::now();
        while world.logged("waiting for another process") == 0 && start.elapsed().as_secs() < 30 {
            std::thread::sleep(Duration::from_millis(5));
        }
        fs::write(world.blob(FILE), world.hub.content("main", FILE)).unwrap();
        lock.unlock().unwrap();
    });
    assert!(ranges(&world).is_empty());
}

#[test]
fn progress_in_a_log_is_sparse() {
    let world = World::new(&[FILE]);
    world.hub.fail("/resolve/", vec![Fault::Cut(LARGE_BYTES / 40); 39]);
    assert_arrives(&world);
    assert_eq!(world.logged("downloading 200.00 kB of owner/model (m.gguf)"), 1);
    assert_eq!((world.logged("% of 200.00 kB"), world.logged("downloaded 100%")), (10, 1));
}
