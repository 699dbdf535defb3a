//! A real model, served from the Vulkan device.

use ettin_testkit::{SmolLm2, outside};
use serde_json::json;

use crate::harness::{CHAT, Server, serve, text_of};

#[test]
fn smollm2_answers_and_repeats_itself_from_its_cache() {
    let (Some(_), Some(model)) = (outside("ETTIN_TEST_VULKAN"), SmolLm2::M135.gguf("Q8_0")) else { return };
    let server = Server::start(serve().args(["--device", "vulkan", "-m"]).arg(model));
    let messages = json!([{"role": "system", "content": "Answer briefly."}, {"role": "user", "content": "What is the capital of France?"}]);
    let ask =
        || server.post(CHAT, json!({"messages": messages, "temperature": 0, "max_tokens": 8})).json(200);
    let (first, second) = (ask(), ask());
    assert!(text_of(&first).contains("Paris"), "{first}");
    assert_eq!(text_of(&first), text_of(&second));
    assert!(second["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap() > 10, "{second}");
}
