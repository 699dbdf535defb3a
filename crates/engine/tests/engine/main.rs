//! The engine, on tiny models and on a stand-in that shows any mix-up of state.

mod batching;
mod disk;
mod images;
mod mock;
mod mock_drafter;
mod models;
mod property;
mod requests;
mod reuse;
mod sequence;
mod speculation;
mod staged;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use ettin_engine::{Engine, Event, LogProbs, Outcome, Request, RequestId, Sampling};
use fastrand::Rng;

#[derive(Clone, Debug)]
struct Reply {
    tokens: Vec<u32>,
    log_probs: Vec<LogProbs>,
    outcome: Outcome,
}

impl Reply {
    /// What must not depend on the cache, on other requests or on drafts.
    fn content(&self) -> (&[u32], &[LogProbs]) {
        (&self.tokens, &self.log_probs)
    }
}

/// Gathers the events of many requests.
#[derive(Default)]
struct Replies {
    open: BTreeMap<RequestId, (Vec<u32>, Vec<LogProbs>)>,
    ended: BTreeMap<RequestId, ettin_engine::Result<Reply>>,
}

impl Replies {
    fn step(&mut self, engine: &mut Engine) {
        engine.step(&mut |id, event| {
            assert!(!self.ended.contains_key(&id), "an event came after the last");
            let (tokens, log_probs) = self.open.entry(id).or_default();
            match event {
                Event::Prefill { .. } => {}
                Event::Token(token, own) => {
                    tokens.push(token);
                    log_probs.extend(own.cloned());
                }
                Event::End(outcome) => {
                    let (tokens, log_probs) = self.open.remove(&id).unwrap();
                    self.ended.insert(id, outcome.map(|outcome| Reply { tokens, log_probs, outcome }));
                }
            }
            ControlFlow::Continue(())
        });
        engine.audit();
    }
}

/// Submits them all at once.
fn together(engine: &mut Engine, requests: &[Request]) -> Vec<Reply> {
    let mut replies = Replies::default();
    requests.iter().for_each(|request| _ = engine.submit(request.clone()).unwrap());
    while engine.is_busy() {
        replies.step(engine);
    }
    replies.ended.into_values().map(Result::unwrap).collect()
}

fn alone(engine: &mut Engine, request: &Request) -> Reply {
    together(engine, std::slice::from_ref(request)).remove(0)
}

fn cold(engine: &mut Engine, request: &Request) -> Reply {
    let reply = alone(engine, &Request { reuses: false, ..request.clone() });
    assert_eq!(reply.outcome.cached_tokens, 0);
    reply
}

fn request(prompt: Vec<u32>, max_tokens: usize) -> Request {
    let sampling = Sampling { seed: Some(prompt.len() as u64), presence_penalty: 0.5, ..Sampling::default() };
    Request { log_probs: Some(3), ..Request::new(prompt, max_tokens, sampling) }
}

fn random_tokens(rng: &mut Rng, len: usize) -> Vec<u32> {
    (0..len).map(|_| rng.u32(1..256)).collect()
}
