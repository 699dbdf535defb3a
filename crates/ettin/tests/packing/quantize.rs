use std::process::Stdio;
use std::time::Duration;

use ettin_testkit::Tiny;

use crate::{Desk, IDLE_LAYER};

#[test]
fn a_killed_run_resumes_to_the_bytes_of_an_unbroken_one() {
    const SIZE: usize = 1_000_000;
    let (desk, command) =
        (Desk::new(), "quantize -m source --size 1MB --embed-bits 5 --shard-size 0.4MB --cal-cols 64");
    desk.run(&format!("{command} -t 2 --out whole"));
    assert!((SIZE * 9 / 10..=SIZE).contains(&desk.size("whole")), "{}", desk.size("whole"));
    assert!(desk.output_bits("whole", IDLE_LAYER) < desk.output_bits("whole", 0));
    assert!(!desk.run("run -m whole -p hello -n 8 --temp 0").is_empty());

    let broken = format!("{command} -t 1 --out broken");
    for finished in ["Layer(0)", "Layer(1)"] {
        let mut child = desk.ettin(&broken).stderr(Stdio::null()).spawn().unwrap();
        while !desk.path("broken.partial/parts").join(finished).exists() {
            assert!(child.try_wait().unwrap().is_none(), "it ended early");
            std::thread::sleep(Duration::from_millis(5));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(!desk.path("broken").exists());
    }
    desk.assert_refused(&format!("{broken} --head-bits 4"), "another model, options or version");
    let lock = std::fs::File::open(desk.path("broken.partial/ettin.lock")).unwrap();
    lock.lock().unwrap();
    desk.assert_refused(&broken, "another ettin is writing it");
    lock.unlock().unwrap();
    desk.write("source/nohup.out", vec![0; 100_000]);
    let output = desk.ettin(&broken).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(log.contains("resuming") && !log.contains("sampling") && !log.contains("measuring"), "{log}");
    assert!(desk.files("broken") == desk.files("whole") && !desk.path("broken.partial").exists());
    assert!(desk.files("whole").contains_key("model.safetensors.index.json"));
    desk.assert_refused(&broken, "already exists");
}

#[test]
fn texts_and_recipes_work_as_people_save_them() {
    let desk = Desk::new();
    desk.pinned("source", "\"q_proj:2\" = 2.5", "clean");
    let text = std::fs::read_to_string(desk.path("text")).unwrap();
    desk.write("têxte 1.TXT", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    desk.write("ma recette.toml", "\u{feff}Layers = 16\r\nHEAD = 16.0\r\n\"Q_Proj: 2\" = 2.5\r\n");
    let mut command = desk.ettin("quantize -m source --cal-cols 64 --codebook MUL1");
    ettin_testkit::stdout_of(command.args([
        "-f",
        "têxte 1.TXT",
        "--recipe",
        "ma recette.toml",
        "--out",
        "déjà vu/",
    ]));
    assert!(desk.files("déjà vu") == desk.files("clean"));
}

#[test]
fn a_survey_serves_other_sizes_of_the_same_model_and_text() {
    let desk = Desk::new();
    desk.write("pins", "dense = 16\nq_proj = 16\nk_proj = 16\nv_proj = 16\nhead = 16");
    let command = "quantize -m source -f text --cal-cols 64 --recipe pins --survey kept.json";
    let log = |more: &str| {
        String::from_utf8(desk.ettin(&format!("{command} {more}")).output().unwrap().stderr).unwrap()
    };
    assert!(log("--size 1.68MB --out small").contains("measuring"));
    assert!(!log("--size 1.74MB --out large").contains("measuring"));
    assert!(desk.size("small") < desk.size("large"));
    desk.assert_refused(
        &format!("{command} --size 2MB --cal-rows 2 --out other"),
        "another model or calibration text",
    );
    desk.assert_refused("quantize -m source --bpw 3 --survey text --out other", "is not a survey");
}

#[test]
fn bad_requests_are_refused_by_name_and_leave_nothing() {
    let desk = Desk::new();
    desk.pinned("source", "\"k_proj:0\" = 4", "pack");
    desk.write("short", "Too few.");
    desk.write("latin", b"caf\xe9");
    for (options, cause) in [
        ("--bpw 3 -f short", "too few for one chunk"),
        ("--bpw 3 -f latin", "not UTF-8"),
        ("--bpw 3 -f absent", "cannot be read"),
        ("--bpw 9", "from 1 to 8"),
        ("--bpw 3 --head-bits 4.5", "from 1 to 8"),
        ("--bpw 3 --embed-bits 2.5", "whole numbers"),
        ("--bpw 3 --head-bits 2.5 --codebook mcg", "mul1"),
        ("--size 0.1MB", "the smallest such pack"),
        ("-f text", "--bpw"),
        ("--bpw 3 --survey absent/kept.json", "cannot be written"),
        ("--bpw 3 --cal-cols 1024", "over the model's context"),
        ("--bpw 3 --survey new/kept.json", "outside --out"),
    ] {
        desk.assert_refused(&format!("quantize -m source --out new {options}"), cause);
    }
    for (recipe, budget, cause) in [
        ("experts = 3", " --bpw 3", "names nothing"),
        ("\"dense:1-3\" = 3", " --bpw 3", "0 to 2"),
        ("dense = 8", " --bpw 3", "needs at least"),
        ("dense = 8", "", "no recipe has a rate"),
        ("dense:1 = 8", "", "line 1"),
        ("layers = 16\nhead = 16", "", "no pack"),
    ] {
        desk.write("recipe", recipe);
        desk.assert_refused(&format!("quantize -m source --out new --recipe recipe{budget}"), cause);
    }
    desk.assert_refused("quantize -m pack --bpw 3 --out new", "an EXL3 pack already");
    desk.assert_refused("quantize -m source --bpw 3 --out source", "already exists");
    desk.assert_refused("quantize -m source --bpw 3 --out text", "already exists");
    assert!(!desk.path("new").exists() && !desk.path("new.partial").exists());

    std::fs::rename(desk.path("pack"), desk.path("new.partial")).unwrap();
    desk.assert_refused("quantize -m source --bpw 3 --out new", "is in the way");
    desk.write_model("corrupt", &Tiny::qwen2(), ("layers.0.mlp.up_proj", f32::NAN));
    desk.assert_refused("quantize -m corrupt -f text --cal-cols 64 --bpw 3 --out other", "not finite");
}
