//! `serve`, and the end of its job.

use std::time::{Duration, Instant};

use ettin_testkit::http::{Client, Response};
use ettin_testkit::{Tiny, data_url};
use serde_json::{Value, json};

use crate::job::{Server, ettin, folder_of, status_field};

const CHAT: &str = "/v1/chat/completions";

fn body(content: Value, max_tokens: usize) -> Value {
    json!({
        "messages": [{"role": "user", "content": content}], "max_tokens": max_tokens, "seed": 1,
        "ignore_eos": true, "logprobs": true,
    })
}

/// The reply with its odds, and the tokens of the prompt that were cached.
fn ask(client: &Client, content: &Value) -> (Value, u64) {
    let mut reply = client.post(CHAT, body(content.clone(), 16)).json(200);
    assert_eq!(reply["choices"][0]["logprobs"]["content"].as_array().unwrap().len(), 16);
    (reply["choices"].take(), reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap())
}

#[test]
fn concurrent_requests_images_and_saved_conversations_give_one_rank_s_replies() {
    let (model, cache) = (folder_of(&Tiny::flash_next()), tempfile::tempdir().unwrap());
    let image = data_url(&std::fs::read(model.path().join(Tiny::IMAGES[0].0)).unwrap());
    let seeing =
        json!([{"type": "image_url", "image_url": {"url": image}}, {"type": "text", "text": "What?"}]);
    let contents = [json!("A long question. ".repeat(15)), json!("Hi"), json!("Why? ".repeat(9)), seeing];
    let ask_all = |server: &Server| {
        let client = &server.client;
        std::thread::scope(|scope| {
            let threads = contents.each_ref().map(|content| scope.spawn(move || ask(client, content)));
            threads.map(|thread| thread.join().unwrap())
        })
    };
    let expected = ask_all(&Server::start(&mut ettin(1, "serve", model.path()))).map(|(reply, _)| reply);
    for has_saved in [false, true] {
        let mut command = ettin(3, "serve", model.path());
        let mut server = Server::start(command.args(["-ub", "32", "--cache-dir"]).arg(cache.path()));
        let replies = ask_all(&server);
        assert_eq!(replies[0].1 > 100, has_saved);
        assert_eq!(replies.map(|(reply, _)| reply), expected);
        server.stop();
    }
}

/// A server, and two replies that would stream for a long time.
fn streaming(ranks: usize) -> (Server, [Response; 2]) {
    let model = folder_of(&Tiny::mimo());
    let server = Server::start(ettin(ranks, "serve", model.path()).args(["-c", "100000"]));
    let streams = ["Hello", "Goodbye"].map(|text| {
        let mut body = body(json!(text), 90_000);
        body["stream"] = true.into();
        let mut stream = server.client.post(CHAT, body);
        stream.wait_for("logprob\"");
        stream
    });
    (server, streams)
}

fn loses_rank(ranks: usize, rank: usize, signal: i32, limit: Duration) {
    let (mut server, streams) = streaming(ranks);
    let started = Instant::now();
    server.signal_rank(rank, signal);
    for stream in streams {
        let last = stream.events().into_iter().rfind(|event| !event.is_null()).unwrap();
        let message = last["error"]["message"].as_str().unwrap_or_else(|| panic!("{last}"));
        // A death may leave MPI stuck on the other followers too, and then none can be named.
        let is_unclear = ranks > 2 && signal == libc::SIGKILL && message.starts_with("a rank was lost");
        assert!(is_unclear || message.starts_with(&format!("rank {rank} was lost")), "{message}");
    }
    assert!(!server.exit_status().success());
    assert!(started.elapsed() < limit, "{:?}", started.elapsed());
}

#[test]
fn a_rank_that_is_killed_in_mid_reply_fails_open_requests_and_ends_the_job() {
    loses_rank(2, 1, libc::SIGKILL, Duration::from_secs(20));
    loses_rank(3, 1, libc::SIGKILL, Duration::from_secs(20));
}

#[test]
fn so_does_one_that_falls_silent() {
    loses_rank(3, 2, libc::SIGSTOP, Duration::from_secs(20));
}

#[test]
fn idle_ranks_do_not_spin() {
    let model = folder_of(&Tiny::qwen3());
    let server = Server::start(&mut ettin(2, "serve", model.path()));
    let expected = ask(&server.client, &json!("Hi")).0;
    // Hundredths of a second on a processor, for the user and for the system.
    let ticks = |&id: &i32| {
        [11, 12].map(|field| status_field(id, field).unwrap().parse::<u64>().unwrap()).iter().sum()
    };
    std::thread::sleep(Duration::from_secs(1));
    let before: Vec<u64> = server.ranks.iter().map(ticks).collect();
    std::thread::sleep(Duration::from_secs(3));
    let used = Vec::from_iter(
        server.ranks.iter().map(ticks).zip(before).map(|(now, before): (u64, _)| now - before),
    );
    assert!(used.len() == 2 && used.iter().all(|&ticks| ticks < 15), "{used:?}");
    assert_eq!(ask(&server.client, &json!("Hi")).0, expected);
}
