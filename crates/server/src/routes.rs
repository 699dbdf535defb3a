//! The HTTP routes.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, Uri};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::openai::{self, Endpoint, Responder};
use crate::queue::{Event, Queue, Reply};
use crate::{Error, Generator, body};

/// A silent stream gets a comment this often, so that clients and proxies wait out a long prompt.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub(crate) struct App {
    pub model_name: String,
    /// Set once the model has loaded.
    pub generator: Arc<OnceLock<Generator>>,
    pub queue: Queue,
    pub started: u64,
}

impl App {
    fn generator(&self) -> Result<&Generator, Error> {
        let generator = self.generator.get().ok_or(Error::Loading)?;
        generator.health().map(|()| generator)
    }
}

pub(crate) fn router(app: App) -> Router {
    Router::new()
        .route("/health", get(health))
        .route("/v1/health", get(health))
        .route("/v1/models", get(models))
        .route("/v1/chat/completions", post(|State(app), body| complete(app, Endpoint::Chat, body)))
        .route("/v1/completions", post(|State(app), body| complete(app, Endpoint::Text, body)))
        .fallback(async |uri: Uri| Error::NoRoute(uri.path().to_owned()))
        .method_not_allowed_fallback(async |method: Method| Error::WrongMethod(method.to_string()))
        .with_state(Arc::new(app))
}

async fn health(State(app): State<Arc<App>>) -> Result<Json<Value>, Error> {
    app.generator()?;
    Ok(Json(json!({"status": "ok"})))
}

async fn models(State(app): State<Arc<App>>) -> Result<Json<Value>, Error> {
    Ok(Json(openai::model_list(&app.model_name, app.started, app.generator()?.context_len())))
}

async fn complete(app: Arc<App>, endpoint: Endpoint, body: Body) -> Result<Response, Error> {
    let bytes = body::read(body).await?;
    let place = app.queue.reserve()?;
    let preparing = app.clone();
    // A long prompt takes seconds to tokenize, and other streams must keep flowing.
    let prepared = tokio::task::spawn_blocking(move || {
        let generator = preparing.generator()?;
        let (request, delivery) = openai::parse(endpoint, body::parse_json("the request body", &bytes)?)?;
        Ok::<_, Error>((generator.prepare(request)?, delivery, place))
    });
    let (job, delivery, place) = prepared.await.map_err(|_| Error::Panicked)??;

    let reply = app.queue.submit(place, job, delivery.stream)?;
    let responder = Responder::new(endpoint, &app.model_name, delivery.include_usage);
    if delivery.stream { Ok(streamed(reply, responder)) } else { whole(reply, responder).await }
}

async fn whole(mut reply: Reply, responder: Responder) -> Result<Response, Error> {
    let mut text = String::new();
    loop {
        match reply.next().await {
            Event::Text(piece) => text += &piece,
            Event::End(outcome) => return Ok(Json(responder.whole(&text, &outcome?)).into_response()),
        }
    }
}

fn streamed(reply: Reply, responder: Responder) -> Response {
    let opening = stream::iter(responder.opening());
    let rest = stream::unfold(Some((reply, responder)), async |state| {
        let (mut reply, responder) = state?;
        let event = reply.next().await;
        let chunks = stream::iter(responder.chunks(&event));
        Some((chunks, matches!(event, Event::Text(_)).then_some((reply, responder))))
    });
    let events =
        opening.chain(rest.flatten()).map(|data| Ok::<_, Infallible>(sse::Event::default().data(data)));
    Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)).into_response()
}
