use fastrand::Rng;

use super::*;

fn chat(extra: Value) -> Result<Request, String> {
    let mut body = json!({"model": "any", "messages": [{"role": "user", "content": "Hi"}]});
    body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    parse(Endpoint::Chat, body).map(|(request, _)| request).map_err(|error| error.to_string())
}

#[test]
fn every_sampling_field_reaches_the_request() {
    let request = chat(json!({
        "temperature": 0.5, "top_k": 7, "top_p": 0.25, "min_p": 0.125, "repetition_penalty": 1.5,
        "repeat_last_n": -1, "presence_penalty": 1, "frequency_penalty": -1, "seed": u64::MAX - 1,
        "max_tokens": 5, "max_completion_tokens": 1e30, "stop": "x",
    }))
    .unwrap();
    let expected = Sampling {
        temperature: 0.5,
        top_k: 7,
        top_p: 0.25,
        min_p: 0.125,
        repeat_penalty: 1.5,
        repeat_last_n: usize::MAX,
        presence_penalty: 1.0,
        frequency_penalty: -1.0,
        seed: Some(u64::MAX - 1),
    };
    assert_eq!(request.sampling.over(Sampling::default()).unwrap(), expected);
    assert_eq!((request.max_tokens, request.stop), (Some(usize::MAX), vec!["x".to_owned()]));
}

#[test]
fn nulls_and_harmless_values_choose_nothing() {
    let tool = json!({"type": "function", "function": {"name": "f"}});
    for extra in [
        json!({"temperature": null, "seed": -1, "stop": null, "max_tokens": null, "stream_options": null}),
        json!({"n": 1, "logprobs": false, "tools": [], "tool_choice": "auto", "store": false, "typical_p": 1.0}),
        json!({"tools": [tool], "tool_choice": "none", "response_format": {"type": "text"}, "logit_bias": {}}),
    ] {
        let request = chat(extra).unwrap();
        assert_eq!((request.sampling, request.max_tokens), (SamplingOptions::default(), None));
    }
}

#[test]
fn messages_take_the_form_that_templates_expect() {
    let call = json!({"id": "1", "index": 0, "function": {"name": "f", "arguments": "{\"b\":1,\"a\":2}"}});
    let request = chat(
        json!({"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": false}, "messages": [
            {"role": "developer", "content": "One."},
            {"role": "system", "content": [{"type": "text", "text": "Tw"}, {"type": "text", "text": "o."}]},
            {"role": "user", "content": "Go", "name": "me"},
            {"role": "assistant", "content": null, "refusal": null, "tool_calls": [call], "reasoning_content": "Hm"},
            {"role": "tool", "content": "3", "tool_call_id": "1"},
            {"role": "developer", "content": "Late."},
        ]}),
    );
    let Prompt::Chat(conversation) = request.unwrap().prompt else { panic!("not a chat") };
    let call =
        json!({"id": "1", "type": "function", "function": {"name": "f", "arguments": {"b": 1, "a": 2}}});
    let expected = json!([
        {"role": "system", "content": "One.\n\nTwo."},
        {"role": "user", "content": "Go", "name": "me"},
        {"role": "assistant", "content": "", "tool_calls": [call], "reasoning_content": "Hm"},
        {"role": "tool", "content": "3", "tool_call_id": "1"},
        {"role": "system", "content": "Late."},
    ]);
    assert_eq!(Value::from(conversation.messages), expected);
    assert_eq!(
        Value::from(conversation.variables),
        json!({"enable_thinking": false, "reasoning_effort": "low"})
    );
}

#[test]
fn errors_name_the_field() {
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    for (extra, expected) in [
        (json!({"temperature": "hot"}), "temperature must be a number"),
        (json!({"repetition_penalty": -1}), "repetition_penalty must be from"),
        (json!({"top_k": 1.5}), "top_k must be a whole number"),
        (json!({"max_tokens": -2}), "max_tokens must be a whole number"),
        (json!({"seed": 0.5}), "seed must be a whole number"),
        (json!({"stop": [1]}), "stop must be"),
        (json!({"stop": vec!["a"; MAX_STOPS + 1]}), "stop must be"),
        (json!({"stream_options": {"include_usage": 1}}), "stream_options.include_usage must be true or"),
        (json!({"chat_template_kwargs": []}), "chat_template_kwargs must be a JSON object"),
        (json!({"messages": []}), "messages must be a list of at least one"),
        (json!({"messages": ["Hi"]}), "messages[0] must be a JSON object"),
        (json!({"messages": [{"role": "user"}]}), "messages[0].content must be"),
        (json!({"messages": [{"role": "king", "content": ""}]}), "messages[0].role must be system,"),
        (json!({"messages": image}), "messages[0].content[0].type must be \"text\"; images"),
        (json!({"tools": [{"type": "function"}]}), "calling tools is not supported"),
        (json!({"tool_choice": "required"}), "calling tools is not supported"),
        (json!({"n": 2}), "n is not supported"),
        (json!({"logprobs": 0}), "logprobs is not supported"),
        (json!({"response_format": {"type": "json_object"}}), "response_format is not supported"),
    ] {
        let error = chat(extra).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_prompt_is_one_text_or_one_list_of_ids() {
    let prompt = |value| format!("{:?}", raw_prompt(value));
    assert_eq!([json!("a"), json!(["a"])].map(prompt), ["Some(Text(\"a\"))"; 2]);
    assert_eq!([json!([7]), json!([[7]])].map(prompt), ["Some(Tokens([7]))"; 2]);
    assert_eq!([json!(["a", "b"]), json!([-1]), json!([1_u64 << 32]), json!(7)].map(prompt), ["None"; 4]);
}

/// Puts a value of any type at a random place.
fn damage(rng: &mut Rng, value: &mut Value) {
    let inner: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(entries) => entries.values_mut().collect(),
        _ => Vec::new(),
    };
    if rng.u8(..8) > 0
        && let Some(item) = rng.choice(inner)
    {
        return damage(rng, item);
    }
    let others = json!([null, true, -1, 1e300, "", "system", [], [[]], [null], {}, {"role": 1}]);
    *value = others[rng.usize(..11)].clone();
}

#[test]
fn a_damaged_body_is_read_or_refused_in_one_line() {
    let call = json!({"id": "1", "function": {"name": "f", "arguments": "{}"}});
    let body = json!({
        "messages": [
            {"role": "system", "content": "a"},
            {"role": "system", "content": [{"type": "text", "text": "b"}]},
            {"role": "assistant", "tool_calls": [call]},
        ],
        "prompt": [[1, 2]], "stop": ["a"], "seed": 1, "top_k": 1, "stream_options": {"include_usage": true},
    });
    let mut rng = Rng::with_seed(4);
    let mut refused = 0;
    for _ in 0..4000 {
        let mut body = body.clone();
        damage(&mut rng, &mut body);
        if let Err(error) = parse(if rng.bool() { Endpoint::Chat } else { Endpoint::Text }, body) {
            assert!(matches!(&error, Error::Invalid(line) if !line.contains('\n')), "{error}");
            refused += 1;
        }
    }
    assert!((1000..3900).contains(&refused), "{refused}");
}
