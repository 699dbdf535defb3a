//! What a server's clients see when its GPU is lost.

use std::sync::atomic::{AtomicBool, Ordering};

use ettin_chat::Chat;
use ettin_engine::{Engine, Sampling};
use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, Model, Options};
use ettin_ops::{DeviceError, Precision};
use ettin_server::{Config, Defaults, Generator, ModelEntry, Server};
use ettin_testkit::Tiny;
use ettin_testkit::http::{Client, until};
use ettin_vulkan::{Driver, Intercepted, Planner, Vulkan};

static LOST: AtomicBool = AtomicBool::new(false);

#[test]
fn a_lost_device_fails_the_request_and_then_the_health_check() {
    let folder = Tiny::qwen3().folder();
    let entry = ModelEntry::new("tiny", move |_| {
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        let losable = Intercepted::new(Planner::default(), |planner, commands| {
            if LOST.load(Ordering::SeqCst) {
                Err(DeviceError::Lost("a test".into()))
            } else {
                planner.execute(commands)
            }
        });
        let device = Box::new(Vulkan::new(Box::new(losable), Precision::Fast));
        let options = Options { logs: true, ..Options::default() };
        let engine =
            Engine::new(Model::load(&Blueprint::new(&checkpoint).unwrap(), &options, device).unwrap());
        let chat = Chat::load(&checkpoint).unwrap();
        Ok((Generator::new(chat, engine.limits(), Sampling::default(), Defaults::default()).unwrap(), engine))
    });
    let server = Server::bind("127.0.0.1", 0).unwrap();
    let client = Client::new(server.address().unwrap());
    std::thread::spawn(move || server.run(Config::new(vec![entry])));

    let health = || client.get("/health");
    let complete = || client.post("/v1/completions", serde_json::json!({"prompt": "Hello", "max_tokens": 2}));
    until(|| (health().status == 200).then_some(()));
    complete().json(200);
    LOST.store(true, Ordering::SeqCst);
    for ask in [&complete as &dyn Fn() -> _, &health, &complete] {
        let message = ask().error(503);
        assert!(message.contains("the GPU was lost: a test; restart"), "{message}");
    }
}
