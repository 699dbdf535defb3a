//! OpenAI's dialect, with the fields that llama-server adds to it.

mod fields;
mod messages;
mod request;
mod response;

pub(crate) use request::parse;
pub(crate) use response::{Responder, model_list, unix_time};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Endpoint {
    /// `/v1/chat/completions`
    Chat,
    /// `/v1/completions`
    Text,
}
