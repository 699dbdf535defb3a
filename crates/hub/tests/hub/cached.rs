//! What the cache can serve alone.

use std::fs;
use std::time::{Duration, Instant};

use crate::mock::Fault;
use crate::{CHECKPOINT, World, assert_fails};

#[test]
fn a_cached_model_needs_no_download_and_offline_no_request() {
    let mut world = World::new(&CHECKPOINT);
    assert_fails(world.get_offline(""), "is not whole in the cache");
    let snapshot = world.get("").unwrap();
    world.hub.take_seen("");
    assert_eq!(world.get("").unwrap(), snapshot);
    assert!(world.hub.take_seen("/resolve/").is_empty());
    assert_eq!(world.get_offline("").unwrap(), snapshot);
    world.settings.offline = true;
    assert_eq!(world.get("").unwrap(), snapshot);
    assert!(world.hub.take_seen("").is_empty());
}

#[test]
fn a_failed_listing_falls_back_at_once() {
    let mut world = World::new(&CHECKPOINT);
    let snapshot = world.get("").unwrap();
    world.settings.fallback_timeout = Duration::from_millis(300);
    for (count, fault) in
        [Fault::Stall(0), Fault::Status(500, ""), Fault::Status(401, "")].into_iter().enumerate()
    {
        world.hub.take_seen("");
        world.hub.fail("/revision/", [fault]);
        let start = Instant::now();
        assert_eq!(world.get("").unwrap(), snapshot);
        assert!(start.elapsed() < world.settings.stall_timeout / 2);
        assert!(world.hub.take_seen("").len() <= 1);
        assert_eq!(world.logged("using the cached copy"), count + 1);
    }
}

#[test]
fn part_of_a_checkpoint_is_not_taken_for_the_whole() {
    let paths = [&CHECKPOINT[..], &["mtp.safetensors", "drafter/head.pt"]].concat();
    let world = World::new(&paths);
    world.get("").unwrap();
    for path in &paths {
        fs::write(world.blob(path), "cut short").unwrap();
        assert_fails(world.get_offline(""), &format!("{path:?} is missing"));
        world.hub.fail("/revision/", vec![Fault::Status(503, ""); 3]);
        assert_fails(world.get(""), "HTTP 503");
        world.assert_holds(&world.get("").unwrap(), "main", &paths);
    }
}

#[test]
fn without_a_saved_listing_the_index_and_names_are_the_evidence() {
    let world = World::new(&CHECKPOINT);
    let snapshot = world.get("").unwrap();
    fs::remove_dir_all(world.folder().join("trees")).unwrap();
    assert_eq!(world.get_offline("").unwrap(), snapshot);
    fs::remove_file(world.blob(CHECKPOINT[2])).unwrap();
    assert_fails(world.get_offline(""), "shard 2 of model-00001-of-00002.safetensors");
    fs::write(snapshot.join("model.safetensors.index.json"), r#"{"weight_map": {"w": "b.safetensors"}}"#)
        .unwrap();
    assert_fails(world.get_offline(""), "\"b.safetensors\" is missing");
}

#[test]
fn offline_the_choice_is_among_cached_files_with_all_their_shards() {
    let world = World::new(&["m-Q2_K-00001-of-00002.gguf", "m-Q2_K-00002-of-00002.gguf", "m-Q4_K_M.gguf"]);
    let first = world.get(":Q2_K").unwrap();
    assert_eq!(world.get_offline("").unwrap(), first);
    assert_fails(world.get_offline(":Q4_K_M"), "no file matches \"Q4_K_M\"");
    fs::remove_file(world.blob("m-Q2_K-00002-of-00002.gguf")).unwrap();
    assert_fails(world.get_offline(":Q2_K"), "shard 2 of");
}

#[test]
fn an_update_reuses_blobs_and_an_interrupted_one_keeps_the_old_commit() {
    let world = World::new(&CHECKPOINT);
    let old = world.get("").unwrap();
    let commit = world.hub.publish("main", &[&CHECKPOINT[..], &["mtp.safetensors"]].concat());
    world.hub.fail("/resolve/", [Fault::FlipByte]);
    assert_fails(world.get(""), "does not match");
    assert_eq!(world.get_offline("").unwrap(), old);

    world.hub.take_seen("");
    assert!(world.get("").unwrap().ends_with(&commit));
    assert_eq!(world.hub.take_seen("/resolve/").len(), 1);
    assert!(world.get_offline("").unwrap().ends_with(&commit));
}

#[test]
fn a_quantization_from_an_earlier_commit_stays_available_offline() {
    let world = World::new(&["m-Q4_0.gguf"]);
    world.get(":Q4_0").unwrap();
    world.hub.publish("main", &["m-Q4_0.gguf", "m-Q8_0.gguf"]);
    let newer = world.get(":Q8_0").unwrap();
    assert_eq!(world.get_offline(":Q4_0").unwrap(), newer.with_file_name("m-Q4_0.gguf"));
}
