//! Ranks as threads of one process, so that these tests need no MPI.

mod failures;
mod replies;
mod threads;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use ettin_engine::{Engine, Event, LogProbs, Outcome, Request, Result, Sampling};
use ettin_model::Options;
use ettin_testkit::Tiny;
use tempfile::TempDir;

fn folder_of(tiny: &Tiny) -> TempDir {
    let folder = TempDir::new().unwrap();
    tiny.write_folder(folder.path());
    folder
}

/// A prompt takes several steps, and they stop short of a page.
fn options() -> Options {
    Options {
        context_len: Some(256),
        spare_len: 512,
        sequences: 3,
        logs: true,
        snapshots: 6,
        step_rows: Some(24),
        wanted_rows: 24,
        ..Options::default()
    }
}

fn request(len: usize, max_tokens: usize) -> Request {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    let sampling = Sampling { seed: Some(len as u64), ..Sampling::default() };
    Request {
        log_probs: Some(3),
        ..Request::new((0..len).map(|_| rng.u32(1..200)).collect(), max_tokens, sampling)
    }
}

/// Each token with its odds, and how the reply ended.
type Reply = (Vec<(u32, LogProbs)>, Result<Outcome>);

/// Submits them all at once.
fn together(engine: &mut Engine, requests: &[Request]) -> Vec<Reply> {
    let mut open =
        BTreeMap::from_iter(requests.iter().map(|own| (engine.submit(own.clone()).unwrap(), Vec::new())));
    let mut ended = BTreeMap::new();
    while engine.is_busy() {
        engine.step(&mut |id, event| {
            match event {
                Event::Prefill { .. } => {}
                Event::Token(token, odds) => open.get_mut(&id).unwrap().push((token, odds.unwrap().clone())),
                Event::End(outcome) => _ = ended.insert(id, (open.remove(&id).unwrap(), outcome)),
            }
            ControlFlow::Continue(())
        });
        engine.audit();
    }
    assert_eq!(engine.take_warnings(), Vec::<String>::new());
    ended.into_values().collect()
}
