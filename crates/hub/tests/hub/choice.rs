//! Which files a request brings, and why one is refused.

use ettin_hub::Request;
use serde_json::json;

use crate::mock::Fault;
use crate::{CHECKPOINT, World, assert_fails, request};

const SHARDS: [&str; 2] = ["Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", "Q4_K_M/m-Q4_K_M-00002-of-00002.gguf"];

#[test]
fn a_checkpoint_brings_its_side_files_and_no_duplicates() {
    let side = [
        "chat_template.jinja",
        "dflash/config.json",
        "drafter/model.safetensors",
        "kpool_aux.safetensors",
        "model.safetensors.index.json",
        "mtp_eh_proj.st",
        "refusal direction #1 é.pt",
        "tokenizer.model",
        "vision/deep/tower.safetensors",
    ];
    let unwanted = [
        ".gitattributes",
        "README.md",
        "all_results.json",
        "checkpoint-500/model.safetensors",
        "logo.png",
        "mmproj-F16.gguf",
        "onnx/config.json",
        "onnx/model.onnx",
        "optimizer.pt",
        "original/consolidated.00.pth",
        "original/model.safetensors",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
        "runs/today/notes.txt",
        "trainer_state.json",
        "training_args.bin",
    ];
    let world = World::new(&[&CHECKPOINT[..], &side, &unwanted].concat());
    world.assert_holds(&world.get("").unwrap(), "main", &[&CHECKPOINT[..], &side].concat());
}

#[test]
fn a_gguf_brings_its_shards_alone() {
    let others = ["m-Q8_0.gguf", "mmproj-Q4_K_M.gguf", "mtp-m-Q4_K_M.gguf", "preset.ini"];
    let world = World::new(&[&SHARDS[..], &others, &CHECKPOINT].concat());
    let first = world.get("").unwrap();
    assert!(first.ends_with(SHARDS[0]));
    world.assert_holds(first.ancestors().nth(2).unwrap(), "main", &SHARDS);
    assert_eq!(world.logged("preset.ini is not used"), 1);

    let by_file = |file: &str| world.ask(Request { file: Some(file.into()), ..request(":Q8_0") });
    assert_eq!(by_file(SHARDS[1]).unwrap(), first);
    assert!(world.get(":q8_0").unwrap().ends_with("m-Q8_0.gguf"));
    assert_fails(world.get(":Q2_K"), &format!("for \"Q2_K\"; it has: {}, m-Q8_0.gguf", SHARDS[0]));
    assert_fails(by_file("other.gguf"), "no GGUF file for \"other.gguf\"");
    assert_fails(by_file("config.json"), "is not a .gguf file");
}

#[test]
fn an_unusable_repository_is_refused_before_any_download() {
    let cases = [
        (SHARDS[0], "lacks shard 2"),
        ("preset.ini", "which ettin does not use"),
        ("pytorch_model.bin", "no GGUF model or root safetensors file on main"),
    ];
    for (path, message) in cases {
        let world = World::new(&[path, "config.json"]);
        assert_fails(world.get(""), message);
        assert!(!world.settings.cache.exists());
    }
}

#[test]
fn a_tag_names_a_branch_when_there_is_no_gguf() {
    let world = World::new(&["README.md"]);
    world.hub.publish("2.05bpw", &CHECKPOINT);
    world.hub.publish("3.05bpw", &CHECKPOINT);
    assert_fails(world.get(""), "as in owner/model:BRANCH: 2.05bpw, 3.05bpw");
    assert_fails(
        world.get(":4bpw"),
        "no branch \"4bpw\"; leave out the tag; or use one of its branches: 2.05bpw",
    );
    let snapshot = world.get(":3.05bpw").unwrap();
    world.assert_holds(&snapshot, "3.05bpw", &CHECKPOINT);
    assert_eq!(world.get_offline(":3.05bpw").unwrap(), snapshot);
    assert_fails(world.get_offline(":2.05bpw"), "it knows 3.05bpw");
    let both = |revision: &str| world.ask(Request { revision: Some(revision.into()), ..request(":3.05bpw") });
    assert_eq!(both("3.05bpw").unwrap(), snapshot);
    assert_fails(both("2.05bpw"), "no GGUF file for \"3.05bpw\"");
}

#[test]
fn a_revision_is_a_branch_or_a_commit() {
    let world = World::new(&CHECKPOINT);
    let commit = world.hub.publish("refs/pr/1", &CHECKPOINT);
    let at = |revision: &str, offline| {
        world.ask(Request { revision: Some(revision.into()), offline, ..request("") })
    };
    for revision in [&commit, "refs/pr/1"] {
        let snapshot = at(revision, false).unwrap();
        assert!(snapshot.ends_with(&commit));
        world.assert_holds(&snapshot, "refs/pr/1", &CHECKPOINT);
        assert_eq!(at(revision, true).unwrap(), snapshot);
    }
    assert_eq!(crate::files_below(&world.folder().join("refs")), ["refs/pr/1"]);
    assert_fails(at("v9", false), "no branch, tag or commit \"v9\"");
    assert_fails(at("../main", false), "--hf-revision");
}

#[test]
fn refusals_say_what_to_do() {
    let masked = json!([{"type": "file", "path": "m.gguf", "lfs": {"oid": "*".repeat(64), "size": 1}}]);
    let cases = [
        ("/resolve/", Fault::Status(401, "GatedRepo"), "is gated; accept its terms at http"),
        ("/tree/", Fault::Body(masked.to_string()), "is gated"),
        ("/revision/", Fault::Status(404, "RepoNotFound"), "was not found"),
        ("/revision/", Fault::Status(403, ""), "HTTP 403"),
        ("/revision/", Fault::Body("<html>\nlog in".into()), "no listing"),
        ("/revision/", Fault::Body(json!({"sha": "../x"}).to_string()), "no valid commit"),
        ("/resolve/", Fault::Status(404, "EntryNotFound"), "m.gguf failed: HTTP 404"),
    ];
    let world = World::new(&["m.gguf"]);
    for (route, fault, message) in cases {
        world.hub.fail(route, [fault]);
        assert_fails(world.get(""), message);
    }
    assert_fails(world.get("-typo"), "owner/model-typo was not found");
}

#[test]
fn a_listing_cannot_name_a_place_outside_the_cache() {
    let world = World::new(&[]);
    let absolute = world.home.path().join("m.gguf");
    let hash = "a".repeat(40);
    let cases = [
        ("../../../../m.gguf", &*hash, "would leave the cache"),
        (absolute.to_str().unwrap(), &hash, "would leave the cache"),
        ("m.gguf", "../../../blob", "without a valid hash"),
    ];
    for (path, oid, message) in cases {
        let listing = json!([{"type": "file", "path": path, "oid": oid, "size": 0}]);
        world.hub.fail("/tree/", [Fault::Body(listing.to_string())]);
        assert_fails(world.get(""), message);
    }
    assert_eq!(crate::files_below(world.home.path()), [""; 0]);
}
