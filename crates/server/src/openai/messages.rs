//! Brings a request's messages into the form that chat templates expect.

use serde_json::{Value, json};

use super::fields::Fields;
use crate::Error;
use crate::body::parse_json;

pub(super) fn parse(fields: &mut Fields) -> Result<Vec<Value>, Error> {
    let mut messages: Vec<Value> = Vec::new();
    for (index, value) in fields.list("messages")?.into_iter().enumerate() {
        let message = message(Fields::new(&format!("messages[{index}]"), value)?)?;
        // Agents open with several instructions, and many templates take only one.
        if let [first] = messages.as_mut_slice()
            && first["role"] == "system"
            && message["role"] == "system"
            && let (Value::String(earlier), Some(later)) =
                (&mut first["content"], message["content"].as_str())
        {
            earlier.extend(["\n\n", later]);
        } else {
            messages.push(message);
        }
    }
    if messages.is_empty() {
        return Err(fields.must_be("messages", "a list of at least one message"));
    }
    Ok(messages)
}

fn message(mut fields: Fields) -> Result<Value, Error> {
    let role = fields.required_string("role")?;
    let role = match role.as_str() {
        "developer" => "system",
        role @ ("system" | "user" | "assistant" | "tool") => role,
        _ => return Err(fields.must_be("role", "system, developer, user, assistant or tool")),
    };
    let optional = role == "assistant" || fields.mentions("content");
    let content = match fields.any("content") {
        None if optional => String::new(),
        Some(Value::String(text)) => text,
        Some(Value::Array(parts)) => join_parts(&fields.path("content"), parts)?,
        _ => return Err(fields.must_be("content", "a string or a list of text parts")),
    };

    let mut message = json!({"role": role});
    message["content"] = content.into();
    for name in ["name", "reasoning_content", "tool_call_id"] {
        if let Some(text) = fields.string(name)? {
            message[name] = text.into();
        }
    }
    let calls = fields.list("tool_calls")?;
    if !calls.is_empty() {
        let path = fields.path("tool_calls");
        let call = |(index, value)| tool_call(Fields::new(&format!("{path}[{index}]"), value)?);
        message["tool_calls"] = calls.into_iter().enumerate().map(call).collect::<Result<_, _>>()?;
    }
    Ok(message)
}

/// Templates that take parts put nothing between them, and the others need one string.
fn join_parts(path: &str, parts: Vec<Value>) -> Result<String, Error> {
    let text = |(index, part)| {
        let mut part = Fields::new(&format!("{path}[{index}]"), part)?;
        match part.required_string("type")?.as_str() {
            "text" => part.required_string("text"),
            _ => Err(part.must_be("type", "\"text\"; images, audio and files are not supported")),
        }
    };
    parts.into_iter().enumerate().map(text).collect()
}

/// A call earlier in the conversation. Templates read its arguments as a map.
fn tool_call(mut fields: Fields) -> Result<Value, Error> {
    let mut function = fields.object("function")?;
    let name = function.required_string("name")?;
    let arguments = match function.any("arguments") {
        Some(Value::String(text)) if !text.is_empty() => {
            parse_json(&function.path("arguments"), text.as_bytes())?
        }
        Some(Value::String(_)) | None => json!({}),
        Some(value) => value,
    };
    let mut call = json!({"type": "function", "function": {"name": name, "arguments": arguments}});
    if let Some(id) = fields.string("id")? {
        call["id"] = id.into();
    }
    Ok(call)
}
