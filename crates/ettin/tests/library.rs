//! The public Rust API, and its example.

use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use ettin::{ChatOptions, Device, ErrorKind, Event, Finish, Loader, Message, Model, Reply};
use ettin_testkit::{Tiny, stdout_of};
use tempfile::TempDir;

fn loader(folder: &TempDir) -> Loader {
    Loader::from_path(folder.path()).device(Device::Cpu).threads(1)
}

fn options(change: impl FnOnce(&mut ChatOptions)) -> ChatOptions {
    let mut options = ChatOptions::default();
    (options.max_tokens, options.seed) = (Some(24), Some(1));
    change(&mut options);
    options
}

fn ask(model: &mut Model, change: impl FnOnce(&mut ChatOptions)) -> Reply {
    model.chat(&[Message::user("Hello")], &options(change), |_| Continue(())).unwrap()
}

fn run(folder: &TempDir) -> Command {
    let mut command = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
    command.args(["run", "-t", "1", "-p", "Hello", "-m"]).arg(folder.path());
    command
}

#[test]
fn the_example_prints_the_program_s_reply_and_nothing_else() {
    let folder = Tiny::qwen3().folder();
    // `cargo test` builds examples, unless it is told to build only this test.
    let example = Path::new(env!("CARGO_BIN_EXE_ettin")).with_file_name("examples/chat");
    let output = Command::new(example).arg(folder.path()).args(["Hello", "And then?"]).output();
    let output = output.expect("run `cargo build --example chat` first");
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let first = stdout_of(run(&folder).args(["-n", "256", "--temp", "0", "--device", "auto"]));
    let second = str::from_utf8(&output.stdout).unwrap().strip_prefix(&first).unwrap();
    assert!(first.len() > 1 && second.len() > 1, "{output:?}");
}

#[test]
fn events_add_up_to_the_reply_and_the_next_turn_reuses_it() {
    let folder = Tiny::qwen3().folder();
    let mut model = loader(&folder).load().unwrap();
    let mut messages = vec![Message::system("Be brief."), Message::user("Hello")];
    let (mut text, mut read) = (String::new(), None);
    let reply = model.chat(&messages, &options(|_| ()), |event| {
        match event {
            Event::Prompt { done, total, .. } => read = Some([done, total]),
            Event::Text(more) => text.push_str(more),
            other => panic!("{other:?}"),
        }
        Continue(())
    });
    let reply = reply.unwrap();
    assert_eq!((&reply.text, read), (&text, Some([reply.prompt_tokens; 2])));
    assert_eq!((reply.finish, reply.cached_tokens, reply.generated_tokens), (Finish::Length, 0, 24));
    assert_eq!(stdout_of(run(&folder).args(["-n", "24", "-s", "1", "-sys", "Be brief."])), text + "\n");

    let prompt_tokens = reply.prompt_tokens;
    messages.extend([reply.into(), Message::user("More")]);
    let next = std::thread::spawn(move || model.chat(&messages, &options(|_| ()), |_| Continue(())));
    assert!(next.join().unwrap().unwrap().cached_tokens >= prompt_tokens);
}

#[test]
fn each_option_shapes_the_reply() {
    let folder = Tiny::qwen3().folder();
    let model = &mut loader(&folder).load().unwrap();
    let (sampled, greedy) = (ask(model, |_| ()).text, ask(model, |own| own.temperature = Some(0.0)).text);
    assert!(sampled != greedy && sampled != ask(model, |own| own.seed = Some(2)).text);
    assert_eq!(ask(model, |own| own.top_k = Some(1)).text, greedy);
    assert_eq!(ask(model, |own| own.top_p = Some(0.0)).text, greedy);
    assert_eq!(ask(model, |own| own.min_p = Some(1.0)).text, greedy);
    let stop = String::from_iter(sampled.chars().skip(5).take(3));
    let stopped = ask(model, |own| own.stop = vec![stop.clone()]);
    assert_eq!((&*stopped.text, stopped.finish), (sampled.split_once(&stop).unwrap().0, Finish::Stop));

    std::fs::write(folder.path().join("chat_template.jinja"), "{{ messages[0].content }}<think>").unwrap();
    let model = &mut loader(&folder).load().unwrap();
    let (on, off) = (ask(model, |_| ()), ask(model, |own| own.reasoning = Some(false)));
    assert!(on.text.is_empty() && !on.reasoning.is_empty(), "{on:?}");
    assert!(!off.text.is_empty() && off.reasoning.is_empty(), "{off:?}");
}

#[test]
fn a_reply_can_be_cancelled_at_any_event_and_the_model_goes_on() {
    let folder = Tiny::qwen3().folder();
    let mut model = loader(&folder).context_len(2048).load().unwrap();
    let whole = ask(&mut model, |_| ()).text;
    // The first has several steps of prompt.
    for (question, last_event) in [(&*"x".repeat(1500), 1), ("Hello", 4)] {
        let mut events = 0;
        let reply = model.chat(&[Message::user(question)], &options(|_| ()), |_| {
            events += 1;
            if events < last_event { Continue(()) } else { Break(()) }
        });
        let reply = reply.unwrap();
        assert_eq!(
            (events, reply.finish, reply.text.is_empty()),
            (last_event, Finish::Cancelled, events == 1)
        );
        assert!(whole.starts_with(&reply.text) && reply.text != whole, "{reply:?}");
    }
    assert_eq!(ask(&mut model, |_| ()).text, whole);
}

#[test]
fn errors_have_a_kind_and_a_cause() {
    let folder = Tiny::qwen3().folder();
    for (loader, cause) in [
        (Loader::from_path(folder.path().join("absent")), "absent: cannot be read"),
        (Loader::from_hub("no owner"), "is not OWNER/NAME"),
        (loader(&folder).threads(0), "threads must be from 1"),
        (loader(&folder).context_len(usize::MAX), "the context must be from 1"),
        (loader(&folder).memory_bytes(1), "does not fit in memory"),
    ] {
        let error = loader.load().unwrap_err();
        assert!(error.kind() == ErrorKind::Load && error.to_string().contains(cause), "{error}");
    }

    let mut model = loader(&folder).context_len(64).load().unwrap();
    assert_eq!(model.context_len(), 64);
    for (messages, temperature, kind, cause) in [
        (vec![Message::user("x".repeat(99))], 1.0, ErrorKind::ContextFull, "(64 tokens)"),
        (vec![Message::user("Hello")], f32::NAN, ErrorKind::Request, "temperature must be"),
        (Vec::new(), 1.0, ErrorKind::Request, "message"),
    ] {
        let options = options(|own| own.temperature = Some(temperature));
        let error = model.chat(&messages, &options, |event| panic!("{event:?}")).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    }
    assert_eq!(ask(&mut model, |_| ()).generated_tokens, 24);
}

#[test]
fn the_program_s_lines_go_to_the_log() {
    struct Lines(Mutex<Vec<String>>);

    impl log::Log for Lines {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }

        fn log(&self, record: &log::Record) {
            self.0.lock().unwrap().push(format!("{} {} {}", record.target(), record.level(), record.args()));
        }

        fn flush(&self) {}
    }

    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).map(|()| log::set_max_level(log::LevelFilter::Info)).unwrap();
    loader(&Tiny::qwen3().folder()).context_len(100_000).load().unwrap();
    let lines = LINES.0.lock().unwrap().clone();
    for start in ["ettin INFO loaded qwen3", "ettin WARN the model was made for at most"] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{lines:?}");
    }
}
