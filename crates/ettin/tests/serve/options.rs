//! Command lines, also those that were written for llama-server and kyojin.

use ettin_testkit::{Tiny, TinyDflash};
use serde_json::json;

use crate::harness::{CHAT, Server, refusal, serve, text_of, tiny_model};

#[test]
fn other_engines_command_lines_run_with_a_line_for_each_flag_that_means_nothing() {
    let model = tiny_model();
    for (command_line, notes) in [
        ("--model MODEL -c 256 --num-draft 3", ""),
        (
            "--model MODEL --model-id m --ctx 0 --ndt 7 --dynamic-draft --draft-confidence 0.6 --max-history 1 \
             --default-temperature 1.0 --default-top-p 0.95 --default-reasoning-effort medium --no-dflash",
            "--dynamic-draft --draft-confidence --max-history",
        ),
        (
            "-m MODEL --host 127.0.0.1 -ngl 99 -c 0 -np 1 -fit off -fa on -ctk q8_0 -ctv q8_0 --jinja --reasoning off -t 1 \
             --spec-type draft-mtp,ngram-mod --spec-draft-n-max 3 --spec-ngram-mod-n-min 48 --no-webui",
            "-ngl -fit -fa --jinja",
        ),
        (
            "-m MODEL --alias a --api-key k -b 2048 -ub 64 -n -1 --no-mmproj --image-max-tokens 1024 --n-cpu-moe 2 -ot exps=CPU --load-mode none \
             --chat-template-kwargs {} --reasoning-format deepseek --reasoning-effort High --reasoning-budget -1 -np -1 \
             --cache-ram 8192 --ctx-checkpoints 32 --cache-reuse 256 --slot-save-path /none --metrics --kv-unified -ctk bf16 \
             --sleep-idle-seconds -1 --sse-ping-interval 30 --offline --spec-type draft-eagle3 --temp 1 --temp 0.6 -t -1",
            "-b --n-cpu-moe -ot --load-mode --cache-reuse --slot-save-path --metrics --kv-unified --cache-type-k EAGLE",
        ),
    ] {
        let words = command_line
            .split(' ')
            .map(|word| if word == "MODEL" { model.path().as_os_str() } else { word.as_ref() });
        let server = Server::start(serve().args(words));
        let noted = server.start_log.iter().filter_map(|line| line.strip_prefix("note: ")?.split(' ').next());
        assert_eq!(Vec::from_iter(noted).join(" "), notes);
        let body = json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2});
        server.with("x-api-key: k").post(CHAT, body).json(200);
        assert_eq!(server.get("/").status == 404, command_line.contains("--no-webui"));
    }
    assert!(
        refusal(serve().args(["-m", "x", "--flash-atn", "on"])).contains("unexpected argument '--flash-atn'")
    );
}

#[test]
fn files_of_keys_and_templates_work_as_editors_save_them() {
    let (model, folder) = (tiny_model(), tempfile::tempdir().unwrap());
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let with = |option: &str, path| {
        let mut command = serve();
        command.args(["-t", "1", "-m"]).arg(model.path()).arg(option).arg(path);
        command
    };
    let mut command = with("--api-key-file", file("my clés", "\u{feff}one\r\n\r\n# Ann's\r\ntwo \r\n"));
    command.arg("--chat-template-file").arg(file("t", "\u{feff}{{ mood }}\r\n{{ messages[0].content }}"));
    let server = Server::start(command.args(["--chat-template-kwargs", r#"{"mood": "glad"}"#, "-n", "3"]));
    server.get("/props").error(401);
    let body = crate::harness::request(json!({}));
    assert_eq!(
        server.with("x-api-key: one").post("/apply-template", body.clone()).json(200)["prompt"],
        "glad\nHello"
    );
    assert_eq!(server.with("x-api-key: two").post(CHAT, body).json(200)["usage"]["completion_tokens"], 3);

    assert!(refusal(&mut with("--api-key-file", file("none", "\n"))).contains("holds no key"));
    assert!(refusal(&mut with("--api-key", "".into())).contains("an API key is empty"));
    assert!(refusal(&mut with("--allow-origin", "example.org".into())).contains("is not an origin"));
    assert!(
        refusal(&mut with("--chat-template-file", file("bad", "{% if"))).contains("--chat-template-file")
    );
}

#[test]
fn drafters_in_the_folder_are_used_unless_turned_off_and_never_change_the_reply() {
    let model = tempfile::tempdir().unwrap();
    let tiny = Tiny::mimo();
    tiny.write_folder(model.path());
    TinyDflash::mimo().write_folder(&model.path().join("dflash"));
    let ask = |options: &[&str]| {
        let server =
            Server::start(serve().args(["-t", "1", "-c", "512", "-m"]).arg(model.path()).args(options));
        let reply = server.post(CHAT, json!({"max_tokens": 100, "repeat_penalty": 1.1})).json(200);
        let named = server.start_log.iter().find_map(|line| line.strip_prefix("drafts come from "));
        (
            text_of(&reply).to_owned(),
            named.unwrap_or_default().to_owned(),
            reply["timings"]["draft_n"].as_u64(),
        )
    };
    let (plain, names, drafted) = ask(&["--num-draft", "0"]);
    assert_eq!((&names[..], drafted), ("", None));
    for (options, expected) in [
        (&[][..], "3 MTP heads, DFlash, n-grams"),
        (&["--spec-type", "draft-dflash"], "DFlash"),
        (&["--spec-type", "draft-simple", "-md", model.path().to_str().unwrap()], "a mimo_v2 model"),
    ] {
        let (text, names, drafted) = ask(options);
        assert!(text == plain && names == expected && drafted > Some(0), "{names}, {drafted:?}");
    }
}
