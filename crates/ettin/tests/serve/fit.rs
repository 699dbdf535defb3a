//! `ettin fit`, and its server.

#[allow(dead_code, reason = "the downloader's tests use the rest")]
#[path = "../../../hub/tests/hub/mock.rs"]
mod mock;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use ettin_testkit::{Tiny, stdout_of};
use serde_json::{Value, json};

use crate::harness::{Server, failure};

fn ettin(words: &str) -> Command {
    let mut command = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
    command.args(words.split_whitespace());
    command
}

fn answer(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command.args(["-o", "JSON"]))).unwrap()
}

fn rows(answer: &Value, basis: &str) -> BTreeMap<String, Value> {
    let rows = answer["formats"].as_array().unwrap().iter().filter(|row| row["basis"] == basis);
    rows.map(|row| (row["format"].as_str().unwrap().to_owned(), row.clone())).collect()
}

fn files_of(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
}

#[test]
fn the_table_has_a_verdict_and_the_server_gives_the_same_answer() {
    let words = "fit GLM:q8_0 --hardware MI350X -c 8K -np 2 -ctk Q8_0 -ctv q8_0 --price $6 --resident qwen-moe:IQ2_XS";
    let table = stdout_of(&mut ettin(words));
    for part in [
        "The best format that fits is Q6_K. Q8_0 is ",
        "ettin itself cannot run this",
        "Cost of 1M",
        "data sheet",
    ] {
        assert!(table.contains(part), "{table}");
    }
    let server = Server::start(&mut ettin("fit --serve"));
    let question = json!({
        "model": "glm", "quantization": "Q8_0", "hardware": "mi350x", "context": 8192, "users": 2, "cache_type": "q8_0",
        "price": 6, "resident": "qwen-moe:iq2_xs",
    });
    assert_eq!(
        server.send("POST", "/v1/analyze", question.to_string().as_bytes()).json(200),
        answer(&mut ettin(words))
    );
    assert!(stdout_of(ettin("fit --list").env("LLAMA_API_KEY", "k")).contains("amd-strix-halo-96"));
    assert!(stdout_of(&mut ettin("fit --scorecard")).contains("Worst case"));
}

#[test]
fn this_machine_is_measured_for_the_whole_catalogue() {
    let answers = answer(&mut ettin("fit --working-set 16"));
    let hardware = &answers[4]["hardware"];
    assert!(hardware["is_cpu"] == true && hardware["bandwidth"]["source"] == "measured", "{hardware}");
    assert!(hardware["bandwidth"]["value"].as_f64().unwrap() > 0.0);
    assert_eq!(
        stdout_of(&mut ettin("fit --memory 128GB"))
            .lines()
            .filter(|line| line.contains("| rebuilt |"))
            .count(),
        5
    );
}

#[test]
fn the_longest_context_of_a_local_model_loads_and_a_config_alone_gives_its_formats() {
    let folder = tempfile::tempdir().unwrap();
    Tiny::mimo().write_folder(folder.path());
    let ask = |path: &Path| answer(ettin("fit --memory 1").arg(path));
    let (whole, saved) = (ask(folder.path()), folder.path().join("Réglages (1).JSON"));
    let row = &rows(&whole, "file")["checkpoint"];
    assert_eq!([&whole["best"], &row["context_limit"]], ["checkpoint", "memory"]);
    let longest = row["longest_context"].as_u64().unwrap();
    let loads = |len: u64| {
        ettin(&format!("run -p hi -n 1 --memory 1 -c {len} -m"))
            .arg(folder.path())
            .output()
            .unwrap()
            .status
            .success()
    };
    // The answer allows half of this budget for the process.
    assert_eq!([longest, longest * 9 / 4].map(loads), [true, false]);

    let tight = answer(ettin("fit --memory 0.1").arg(folder.path()));
    assert!(tight["selected"] == "checkpoint" && tight["best"].is_null());

    let config = fs::read_to_string(folder.path().join("config.json")).unwrap();
    fs::write(&saved, format!("\u{feff}{}", config.replace(',', ",\r\n"))).unwrap();
    let bare = ask(&saved);
    assert!(rows(&bare, "file").is_empty() && rows(&bare, "rebuilt").len() > 20);
    let sizes = |answer| {
        Vec::from_iter(rows(answer, "rebuilt").into_values().map(|row| row["download_bytes"].clone()))
    };
    assert_eq!(sizes(&bare), sizes(&whole));
}

#[test]
fn a_repository_is_read_by_its_headers_alone() {
    let (hub, home) = (mock::Hub::start("127.0.0.1"), tempfile::tempdir().unwrap());
    let remote = || {
        let mut command = ettin("fit --memory 4 -hf owner/model");
        answer(command.env("HF_ENDPOINT", &hub.url).env("HF_HOME", home.path()).env("NO_PROXY", "*"))
    };
    let local = |path: &Path| rows(&answer(ettin("fit --memory 4").arg(path)), "file").pop_first().unwrap().1;

    // As turboderp has them: nothing on main, and a model on each branch.
    for tiny in [Tiny::glm(), Tiny::flash_next()] {
        let folder = tempfile::tempdir().unwrap();
        tiny.write_folder(folder.path());
        hub.publish("main", &["README.md"]);
        hub.publish_files("2.05bpw", files_of(folder.path()));
        assert_eq!(rows(&remote(), "file")["2.05bpw"]["bytes"], local(folder.path())["bytes"]);
        let (seen, len) =
            (hub.take_seen("model.safetensors"), files_of(folder.path())["model.safetensors"].len());
        assert!(
            len > 256 << 10 && matches!(&seen[..], [only] if only.headers["range"] == "bytes=0-131071"),
            "{len}"
        );
    }

    let folder = tempfile::tempdir().unwrap();
    Tiny::qwen3().write_gguf(&folder.path().join("m-F32.gguf"));
    let mut long = Tiny::qwen3().gguf();
    long.set("general.description", "long ".repeat(40_000))
        .write(&folder.path().join("m-UD-Q4_K_XL.gguf"))
        .unwrap();
    fs::write(folder.path().join("m-Q2_K.gguf"), "not a model").unwrap();
    hub.publish_files("main", files_of(folder.path()));
    let (found, expected) = (remote(), local(&folder.path().join("m-F32.gguf")));
    let real = rows(&found, "file");
    assert!(
        real.keys().eq(["F32", "UD-Q4_K_XL"]) && real.values().all(|row| row["bytes"] == expected["bytes"]),
        "{real:?}"
    );
    assert_eq!(["Q2_K", "UD-Q4_K_XL"].map(|name| rows(&found, "rebuilt").contains_key(name)), [true, false]);
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_mistake_gets_one_line_with_the_fix() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.json"), r#"{"model_type": "bert"}"#).unwrap();
    for (words, expected) in [
        ("glm-5.2", "the nearest are glm-5.3-flash"),
        ("owner/model", "use -hf"),
        ("glm --hardware strix", "the nearest are amd-strix-halo-"),
        ("glm -q Q4", "the nearest are Q4_0"),
        ("glm -c 8kb", "such as 8192 or 128k"),
        ("glm --resident mimo", "as in mimo-v2.6-flash:Q4_K_M"),
        ("glm:Q2_K -q Q8_0", "not both"),
        ("--serve", "cannot be used with"),
        ("glm --port 1", "--port is for the calculator's server; add --serve"),
        ("--api-key=k", "add --serve"),
        ("config.json", "bert"),
        (".", "bert"),
    ] {
        let error = failure(ettin(&format!("fit --memory 128GB {words}")).current_dir(folder.path()));
        assert!(error.contains(expected), "{error}");
    }
}
