//! Several ranks give the replies of one, bit for bit.

use ettin_engine::{Backend, Disk, Engine, LogProbs, Request, Speculation};
use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, DraftFiles, Model};
use ettin_ops::{Batch, Past, Phase, Row};
use ettin_testkit::{Tiny, TinyDflash};

use crate::threads::{Rank, cpu, gather};
use crate::{Reply, folder_of, options, request, together};

fn odds(replies: &[Reply]) -> Vec<Vec<(u32, LogProbs)>> {
    replies.iter().map(|(odds, _)| odds.clone()).collect()
}

#[test]
fn batched_drafted_and_cached_replies_are_those_of_one_rank() {
    let requests = [request(100, 12), request(9, 20), request(61, 8)];
    let fork = [Request { prompt: [&requests[0].prompt[..99], &[5, 6, 7]].concat(), ..request(1, 6) }];
    for (name, tiny) in Tiny::architectures() {
        let folder = folder_of(&tiny);
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        let plain = Blueprint::new(&checkpoint).unwrap();
        let heads = [DraftFiles::within(&checkpoint, plain.spec()).unwrap().unwrap()];
        let mut alone = Engine::new(Model::load(&plain, &options(), cpu()).unwrap());
        let expected = [&requests[..], &fork].map(|requests| odds(&together(&mut alone, requests)));
        for ranks in [2, 3] {
            let cache = tempfile::tempdir().unwrap();
            let start = || {
                let team = gather(&vec![Rank::of(folder.path()); ranks]).unwrap();
                let pipeline = team.load(&plain.with_drafters(&heads).unwrap(), &options(), cpu(), &|_| {});
                let mut engine = Engine::new(pipeline.unwrap());
                engine.speculate(Speculation { max_len: 3, is_fixed: true, ..Speculation::default() });
                engine.with_disk(Disk::open(cache.path(), 1 << 30, b"").unwrap())
            };
            let mut engine = start();
            let replies = together(&mut engine, &requests);
            assert!(odds(&replies) == expected[0], "{name} on {ranks}");
            assert!(replies.iter().all(|(_, outcome)| outcome.as_ref().unwrap().drafts.drafted > 0));
            while engine.save_idle(std::time::Duration::ZERO).is_some() {}
            let from_memory = together(&mut engine, &fork);
            drop(engine);
            for replies in [from_memory, together(&mut start(), &fork)] {
                assert!(odds(&replies) == expected[1], "{name} on {ranks}");
                assert_eq!(replies[0].1.as_ref().unwrap().cached_tokens, 99, "{name} on {ranks}");
            }
        }
    }
}

/// A wrong tap would only make drafts wrong, which no reply shows.
#[test]
fn drafters_get_the_same_features_from_layers_on_any_rank() {
    let mut batch = Batch::default();
    let rows = (0..20).map(|at| Row::token(7 * at as u32, at, at % 9 == 1));
    batch.push_run(Phase::Prefill, Past { pages: &[0], ..Past::default() }, rows);
    let pass = |backend: &mut dyn Backend| {
        let mut features = Vec::new();
        let logits = backend.forward(&batch, &mut features).unwrap().to_vec();
        assert!(features.iter().filter(|&&value| value == 0.0).count() * 100 < features.len());
        Vec::from_iter(logits.into_iter().chain(features).map(f32::to_bits))
    };
    for (name, tiny) in Tiny::architectures() {
        let (folder, beside) = (folder_of(&tiny), tempfile::tempdir().unwrap());
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        let plain = Blueprint::new(&checkpoint).unwrap();
        let [own, second] =
            [if name == "mimo" { TinyDflash::mimo() } else { TinyDflash::qwen() }, TinyDflash::second()];
        let dflash = |kind: TinyDflash, name: &str| {
            kind.write_folder(&beside.path().join(name));
            DraftFiles::open(&beside.path().join(name), &checkpoint, plain.spec()).unwrap()
        };
        let heads = DraftFiles::within(&checkpoint, plain.spec()).unwrap().unwrap();
        for drafters in [vec![dflash(own, "own"), heads], vec![dflash(second, "second")]] {
            let blueprint = plain.with_drafters(&drafters).unwrap();
            let expected = pass(&mut Model::load(&blueprint, &options(), cpu()).unwrap());
            for ranks in 2..=plain.spec().layers.len() {
                let team = gather(&vec![Rank::of(folder.path()); ranks]).unwrap();
                let mut pipeline = team.load(&blueprint, &options(), cpu(), &|_| {}).unwrap();
                assert!(pass(&mut pipeline) == expected, "{name} on {ranks}");
            }
        }
    }
}
