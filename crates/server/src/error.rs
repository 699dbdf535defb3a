//! Why a request got no reply, and how HTTP says so.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::body::{BODY_TIMEOUT, MAX_BODY_BYTES};
use crate::queue::MAX_REQUESTS;

/// Why a request got no reply.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is malformed, or asks for something that is not supported.
    #[error("{0}")]
    Invalid(String),
    /// The prompt could not be rendered or tokenized.
    #[error(transparent)]
    Chat(#[from] ettin_chat::Error),
    /// The engine refused the request, or failed.
    #[error(transparent)]
    Engine(#[from] ettin_engine::Error),
    /// The body is past the limit.
    #[error("the request body is larger than {} MiB; send less", MAX_BODY_BYTES >> 20)]
    TooLarge,
    /// The client stalled.
    #[error("the request body did not arrive within {} seconds", BODY_TIMEOUT.as_secs())]
    TimedOut,
    /// The path is unknown.
    #[error("there is no route {0}; the API is at /v1/chat/completions, /v1/completions and /v1/models")]
    NoRoute(String),
    /// The path is known, but not with this method.
    #[error("this route does not take {0} requests; the Allow header lists what it takes")]
    WrongMethod(String),
    /// The queue is full.
    #[error("{MAX_REQUESTS} requests are already in progress; try again shortly")]
    Busy,
    /// The model is not ready yet.
    #[error("the model is still loading; try again shortly")]
    Loading,
    /// The device has stopped for good, for this reason.
    #[error("{0}")]
    DeviceLost(String),
    /// The server was told to exit.
    #[error("the server is shutting down")]
    ShuttingDown,
    /// A bug.
    #[error("the server failed while reading the request; its log has the cause")]
    Panicked,
}

impl Error {
    /// Whether the prompt leaves no room for a reply.
    pub fn is_overflow(&self) -> bool {
        matches!(self, Self::Engine(ettin_engine::Error::ContextOverflow { .. }))
    }

    /// The status, and llama-server's name for the kind of error.
    fn class(&self) -> (StatusCode, &'static str) {
        match self {
            _ if self.is_overflow() => (StatusCode::BAD_REQUEST, "exceed_context_size_error"),
            Self::Engine(error) if !error.is_bad_request() => {
                (StatusCode::INTERNAL_SERVER_ERROR, "server_error")
            }
            Self::Panicked => (StatusCode::INTERNAL_SERVER_ERROR, "server_error"),
            Self::Invalid(_) | Self::Chat(_) | Self::Engine(_) => {
                (StatusCode::BAD_REQUEST, "invalid_request_error")
            }
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "invalid_request_error"),
            Self::TimedOut => (StatusCode::REQUEST_TIMEOUT, "invalid_request_error"),
            Self::WrongMethod(_) => (StatusCode::METHOD_NOT_ALLOWED, "invalid_request_error"),
            Self::NoRoute(_) => (StatusCode::NOT_FOUND, "not_found_error"),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error"),
            Self::Loading | Self::DeviceLost(_) | Self::ShuttingDown => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable_error")
            }
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        let (status, kind) = self.class();
        json!({"error": {"code": status.as_u16(), "message": self.to_string(), "type": kind}})
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.class().0, axum::Json(self.to_json())).into_response()
    }
}
