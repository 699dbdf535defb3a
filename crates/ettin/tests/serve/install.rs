//! The release archive, made from the program under test.

use std::fs;
use std::path::Path;
use std::process::Command;

use ettin_testkit::{Tiny, stdout_of};
use serde_json::json;

use crate::harness::{CHAT, Server, text_of};

/// Runs with nothing from this machine but its system's programs.
fn at_home(home: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).current_dir(home);
    command.env("PATH", format!("{}/.local/bin:/usr/bin:/bin", home.display()));
    // Neither a GPU nor a software driver is to be found.
    command.env("VK_DRIVER_FILES", "none");
    command
}

#[test]
fn the_archive_chats_serves_and_completes_in_an_empty_home() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().join("Zoë's home");
    let prefix = home.join(".local");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging/archive");
    let archive =
        stdout_of(Command::new(script).arg(folder.path().join("a b")).arg(env!("CARGO_BIN_EXE_ettin")));
    fs::create_dir_all(&prefix).unwrap();
    stdout_of(
        Command::new("tar").args(["-xf", archive.trim_end(), "--strip-components=1", "-C"]).arg(&prefix),
    );
    let shared = |path: &str| fs::read_to_string(prefix.join("share").join(path)).unwrap();
    for (path, expected) in [
        ("man/man1/ettin.1", "ettin\\-serve(1)"),
        ("man/man1/ettin-serve.1", "\\-\\-api\\-key"),
        ("zsh/site-functions/_ettin", "--ctx-size"),
        ("fish/vendor_completions.d/ettin.fish", "-l ctx-size"),
        ("doc/ettin/LICENSE", "MIT"),
        ("doc/ettin/THIRD-PARTY", "Copyright (c) Tokio Contributors"),
        ("doc/ettin/docs/commands.md", "ettin serve"),
    ] {
        assert!(shared(path).contains(expected), "{path}");
    }
    let complete = "source .local/share/bash-completion/completions/ettin; COMP_WORDS=(ettin serve --api-key-); \
                    COMP_CWORD=2; _ettin ettin --api-key- serve; echo ${COMPREPLY[@]}";
    assert_eq!(stdout_of(at_home(&home, "bash").args(["-c", complete])), "--api-key-file\n");

    Tiny::qwen3().write_folder(&home.join("model"));
    let reply = stdout_of(at_home(&home, "ettin").args("run -m model -p Hello -n 8 --temp 0".split(' ')));

    // The unit's own command, with systemd's %E for the folder of settings.
    let (unit, settings) = (shared("systemd/user/ettin.service"), home.join(".config"));
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let mut words = start.split(' ').map(|word| word.replace("%E", settings.to_str().unwrap()));
    fs::create_dir_all(settings.join("ettin")).unwrap();
    fs::write(settings.join("ettin/ettin.toml"), "[[model]]\nmodel = \"~/model\"").unwrap();
    let mut server = Server::start(at_home(&home, &words.next().unwrap()).args(words));
    let served = server.post(CHAT, json!({"max_tokens": 8, "temperature": 0, "ignore_eos": false})).json(200);
    assert!(reply.len() > 1 && reply == format!("{}\n", text_of(&served)), "{reply:?} {served}");
    assert_eq!(server.get("/").status, 200);
    assert!(server.signal("TERM").success());
}
