//! A real model, through the `openai` Python client.

use std::process::Command;

use ettin_testkit::{SmolLm2, outside, script, stdout_of};

use crate::harness::{Server, serve};

fn check(mut client: Command, command: &mut Command) {
    let server = Server::start(command.args(["-t", "1"]));
    stdout_of(client.env("no_proxy", "127.0.0.1").arg(format!("http://{}/v1", server.address)));
}

#[test]
fn smollm2_answers_from_the_hub_cache() {
    let (Some(client), Some(hub), Some(_)) =
        (script("check_openai_client.py"), outside("ETTIN_TEST_HUB"), SmolLm2::M360.checkpoint())
    else {
        return;
    };
    check(client, serve().env("LLAMA_CACHE", hub).args(["--offline", "-hf", SmolLm2::M360.repo()]));
}

#[test]
fn smollm2_answers_from_a_gguf_that_llama_cpp_made() {
    let (Some(client), Some(model)) = (script("check_openai_client.py"), SmolLm2::M360.gguf("Q8_0")) else {
        return;
    };
    check(client, serve().arg("-m").arg(model));
}
