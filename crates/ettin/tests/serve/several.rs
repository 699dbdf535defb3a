//! Several models, from options, folders and a file.

use std::fs;
use std::path::Path;

use ettin_testkit::Tiny;
use serde_json::{Value, json};

use crate::harness::{CHAT, Server, refusal, serve, tiny_model};

fn listed(server: &Server, field: &str) -> Value {
    let list = server.get("/v1/models").json(200);
    list["data"].as_array().unwrap().iter().map(|model| model.pointer(field).cloned()).collect()
}

fn answering(server: &Server, fields: Value) -> Value {
    server.post(CHAT, fields).json(200)["model"].take()
}

#[test]
fn a_file_gives_models_their_own_options_and_rules() {
    let folder = tempfile::tempdir().unwrap();
    Tiny::qwen3().write_folder(&folder.path().join("grand modèle"));
    Tiny::llama().write_folder(&folder.path().join("small"));
    let text = r#"version = "1"
        ctx-size = 64
        no-ui = true
        jinja = true
        [[model]]
        model = "grand modèle"
        alias = ["big", "thinker"]
        Ctx_Size = 256
        preload = true
        [[model]]
        MODEL = "~/small"
        cache-type-k = "Q8_0"
        alias = "small"
        chat-template-kwargs = { enable_thinking = false }
        [[auto]]
        Model = "Thinker"
        effort = ["High"]
        [[auto]]
        model = "small"
    "#;
    let path = folder.path().join("mes réglages.toml");
    let serve = || {
        let mut command = serve();
        command.env("HOME", folder.path());
        command
    };
    fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let server = Server::start(serve().args(["-t", "1", "-c", "128", "--config"]).arg(&path));
    assert_eq!(listed(&server, "/status/value"), json!(["loaded", "unloaded", "unloaded"]));
    assert_eq!(answering(&server, json!({"model": "auto"})), "small");
    assert_eq!(answering(&server, json!({"model": "auto", "reasoning_effort": "high"})), "big");
    assert_eq!(listed(&server, "/meta/n_ctx"), json!([256, 128, 128]));
    server.get("/").error(404);

    for (from, to, expected) in [
        ("version = \"1\"", "version = 2", "reads version 1"),
        ("ctx-size = 64", "ctx-size = ", "line 2"),
        ("ctx-size = 64", "ctx-sise = 64", "ctx-sise"),
        ("preload = true", "port = 1", "[[model]] number 1: port is for the whole server"),
        ("Ctx_Size = 256", "ctx-size = -5", "[[model]] number 1: invalid value '-5'"),
        ("model = \"grand modèle\"", "model = \"absent\"", "absent: cannot be read"),
        ("effort = ", "efort = ", "[[auto]] number 1: unknown field `efort`"),
        ("alias = \"small\"", "alias = \"BIG\"", "is used twice"),
    ] {
        fs::write(&path, text.replace("jinja = true", "").replace(from, to)).unwrap();
        let error = refusal(serve().arg("--config").arg(&path));
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn models_share_one_budget() {
    let model = tiny_model();
    let start = |options: &[&str]| {
        let mut command = serve();
        command.args(["-t", "1", "-c", "64", "--alias", "a", "-m"]).arg(model.path());
        Server::start(command.arg(format!("--add-model=b,worker={}", model.path().display())).args(options))
    };
    let roomy = start(&[]);
    let gibibytes = roomy.metric("memory_bytes") / f64::from(1 << 30);
    assert_eq!(answering(&roomy, json!({"model": "worker"})), "b");
    assert_eq!(listed(&roomy, "/status/value"), json!(["loaded", "loaded"]));

    let tight = start(&["--memory", &(1.3 * gibibytes).to_string()]);
    assert_eq!(answering(&tight, json!({"model": "b"})), "b");
    assert_eq!(listed(&tight, "/status/value"), json!(["unloaded", "loaded"]));
}

#[test]
fn a_folder_or_the_download_cache_is_offered_whole() {
    let gguf = |path: &Path| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        Tiny::llama().write_gguf(path);
    };
    let folder = tempfile::tempdir().unwrap();
    Tiny::qwen3().write_folder(&folder.path().join("pack"));
    ["one-Q8_0.gguf", "own/m.gguf", "own/mmproj.gguf", "z/pack.gguf", "z/Été 2.GGUF"]
        .iter()
        .for_each(|name| gguf(&folder.path().join(name)));
    fs::write(folder.path().join("broken.gguf"), "GGUF").unwrap();
    let server = Server::start(serve().args(["-t", "1", "--models-dir"]).arg(folder.path()));
    assert_eq!(listed(&server, "/id"), json!(["one-Q8_0", "own", "pack", "z/pack.gguf", "Été 2"]));
    assert!(server.start_log[0].contains("broken.gguf"), "{:?}", server.start_log);
    assert_eq!(answering(&server, json!({"model": "own"})), "own");

    let cache = tempfile::tempdir().unwrap();
    let routing = || {
        let mut command = serve();
        command.args(["-t", "1"]).env("LLAMA_CACHE", cache.path());
        command
    };
    assert!(refusal(&mut routing()).contains("--model PATH"));
    let (repo, commit) = (cache.path().join("models--me--m-GGUF"), "a".repeat(40));
    gguf(&repo.join("snapshots").join(&commit).join("m-q4_0.gguf"));
    fs::create_dir(repo.join("refs")).and_then(|()| fs::write(repo.join("refs/main"), commit)).unwrap();
    assert_eq!(answering(&Server::start(&mut routing()), json!({})), "me/m-GGUF:Q4_0");
}
