//! Random arrivals, forks, cancellations, evictions, failures and restarts, with and without drafts and images.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use ettin_engine::{Disk, Engine, Landmarks, Limits, Request, Speculation};
use ettin_model::DraftKind;
use ettin_ops::PAGE_TOKENS;
use fastrand::Rng;

use crate::images::show;
use crate::mock::{Mock, VISION};
use crate::mock_drafter::MockDrafter;
use crate::staged::Staged;
use crate::{Replies, cold, random_tokens, request};

fn random_limits(rng: &mut Rng) -> Limits {
    let (pages, base) =
        (rng.usize(3..24), if rng.u8(..4) == 0 { Mock::dense() } else { Mock::hybrid() }.limits);
    let step_rows = [1, 7, 40, 300][rng.usize(..4)];
    Limits {
        pages,
        context_len: pages.min(rng.usize(3..12)) * PAGE_TOKENS - rng.usize(..2) * rng.usize(..PAGE_TOKENS),
        lanes: rng.usize(1..7),
        checkpoints: if base.uses_slots() { rng.usize(..10) } else { 0 },
        step_rows,
        vision: rng.bool().then_some(VISION),
        wanted_rows: base.wanted_rows.min(step_rows),
        ..base
    }
}

/// Some of an earlier prompt, and then new tokens, of which a few may be those of images.
fn random_request(rng: &mut Rng, texts: &[Request], Limits { context_len, vision, .. }: Limits) -> Request {
    let earlier = &texts[texts.len() - 1 - rng.usize(..texts.len().min(6))];
    let kept = if rng.bool() { earlier.prompt.len() } else { rng.usize(..=earlier.prompt.len()) }
        % (context_len - 1);
    let added = rng.usize(usize::from(kept == 0)..(context_len - kept).min(150));
    let (mut prompt, mut images) = (earlier.prompt[..kept].to_vec(), earlier.images.clone());
    images.retain(|image| image.start + image.picture.grid().tokens() <= kept);
    while let left @ 1.. = kept + added - prompt.len() {
        let size = [[10, 9], [3, 12], [2, 2]][rng.usize(..3)];
        match vision.filter(|_| (size[0] * size[1]) as usize <= left) {
            Some(vision) if rng.bool() => images.push(show(&mut prompt, vision, size, rng.u32(..3))),
            _ => prompt.extend(random_tokens(rng, left.min(20))),
        }
    }
    let mut mark = || rng.usize(..=prompt.len());
    let landmarks =
        Landmarks { opening: mark(), turn: mark(), reply: mark().max(prompt.len().saturating_sub(20)) };
    Request {
        images,
        landmarks,
        reuses: rng.u8(..20) > 0,
        ..request(prompt, [0, 3, 80, 400][rng.usize(..4)])
    }
}

#[test]
fn nothing_leaks_and_no_sequence_ever_gets_another_s_state() {
    run_at_random(|mock, _| Engine::new(mock));
}

#[test]
fn nor_when_steps_overlap_on_several_devices() {
    run_at_random(|mock, seed| Engine::new(Staged::new(mock, 2 + seed as usize % 3, seed)));
}

fn run_at_random(engine_of: fn(Mock, u64) -> Engine) {
    let (mut hits, mut preemptions, mut failures, mut accepted, mut images) = (0, 0, 0, 0, 0);
    for seed in 0..90 {
        let (mut rng, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        // A prompt that repeats a reply may get its rows in either phase, so then phases must not matter.
        let (limits, heeds_phases, disk_bytes) =
            (random_limits(&mut rng), rng.bool(), [0, 30_000, 1 << 20][rng.usize(..3)]);
        let mock = || {
            let mut mock = Mock::new(limits);
            mock.heeds_phases = heeds_phases;
            mock
        };
        let kinds = [DraftKind::Heads, DraftKind::Model, DraftKind::Block(rng.usize(2..=8))];
        let drafter = |kind| MockDrafter { kind, accuracy: |_| 0.8, milliseconds: 1.0 };
        // Heads resume from features that checkpoints keep, and every model with heads has those.
        let drafters: Vec<_> = kinds
            .into_iter()
            .skip(usize::from(!limits.uses_slots()))
            .filter(|_| rng.bool())
            .map(drafter)
            .collect();
        let speculation = Speculation { max_len: rng.usize(..16), is_fixed: rng.bool(), ..Speculation::FREE };
        let (mut oracle, mut texts) = (Engine::new(mock()), vec![request(Vec::new(), 0)]);
        for _restart in 0..2 {
            let (mock, mut replies, mut open) =
                (mock().with_drafters(drafters.clone()), Replies::default(), BTreeMap::new());
            let (counters, mut engine) = (mock.counters.clone(), engine_of(mock, seed));
            engine.speculate(speculation);
            if disk_bytes > 0 {
                engine = engine.with_disk(Disk::open(folder.path(), disk_bytes, b"").unwrap());
            }
            let mut arrivals = 20;
            while arrivals > 0 || engine.is_busy() {
                match rng.u8(..100) {
                    0..10 if arrivals > 0 => {
                        let request = random_request(&mut rng, &texts, limits);
                        texts.push(request.clone());
                        open.insert(engine.submit(request.clone()).unwrap(), request);
                        arrivals -= 1;
                    }
                    10 if rng.u8(..3) == 0 && !open.is_empty() => {
                        let id = *rng.choice(open.keys()).unwrap();
                        assert!(
                            open.remove(&id).is_some()
                                && engine.cancel(id).is_some()
                                && engine.cancel(id).is_none()
                        );
                    }
                    11 if seed % 4 == 0 && rng.u8(..4) == 0 => counters.fuse.store(rng.usize(1..5), Relaxed),
                    _ => replies.step(&mut engine),
                }
                for (id, reply) in std::mem::take(&mut replies.ended) {
                    let request = open.remove(&id).unwrap();
                    let Ok(reply) = reply else {
                        assert_eq!(seed % 4, 0, "only a fuse fails a request");
                        failures += 1;
                        continue;
                    };
                    assert!(reply.content() == cold(&mut oracle, &request).content(), "seed {seed}");
                    hits += usize::from(reply.outcome.cached_tokens > 0);
                    accepted += reply.outcome.drafts.accepted;
                    texts.extend(
                        (!heeds_phases)
                            .then(|| Request { prompt: [request.prompt, reply.tokens].concat(), ..request }),
                    );
                }
            }
            assert!(open.is_empty(), "seed {seed}");
            images += engine.load().encoded_images;
            preemptions += engine.load().preemptions;
            crate::disk::save_all(&mut engine);
        }
        assert!(crate::disk::files(folder.path()).values().sum::<usize>() <= disk_bytes, "seed {seed}");
    }
    assert!(hits > 500 && preemptions > 50 && failures > 10, "{hits} {preemptions} {failures}");
    assert!(accepted > 10_000 && images > 500, "{accepted} {images}");
}
