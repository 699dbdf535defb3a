//! Ranks that differ, or cannot do their part.

use ettin_engine::{Backend, Engine};
use ettin_formats::{Checkpoint, Tensor, safetensors};
use ettin_model::Blueprint;
use ettin_ops::{Batch, Past, Phase, Row, Unit};
use ettin_ranks::{Offer, Pipeline};
use ettin_testkit::Tiny;

use crate::threads::{Rank, cpu, gather, offer};
use crate::{folder_of, options, request, together};

fn load(ranks: &[Rank]) -> ettin_engine::Result<Pipeline> {
    let checkpoint = Checkpoint::open(ranks[0].model).unwrap();
    gather(ranks)?.load(&Blueprint::new(&checkpoint).unwrap(), &options(), cpu(), &|_| {})
}

fn refusal(ranks: &[Rank]) -> String {
    load(ranks).err().expect("a refusal").to_string()
}

#[test]
fn the_roll_call_names_a_rank_with_other_weights_another_version_or_no_device() {
    let tiny = Tiny::qwen3();
    let [first, copy, tuned] = [0; 3].map(|_| folder_of(&tiny));
    let mut tensors = tiny.tensors();
    let norm = tensors.iter_mut().find(|tensor| tensor.name == "model.norm.weight").unwrap();
    norm.data = Vec::from_iter(norm.data.iter().map(|byte| byte ^ 1)).into();
    safetensors::write(&tuned.path().join("model.safetensors"), &tensors).unwrap();
    safetensors::write(&copy.path().join("out.safetensors"), &[Tensor::from_f32("logits", &[1], &[0.0])])
        .unwrap();

    let [first, copy, tuned] = [&first, &copy, &tuned].map(|folder| Rank::of(folder.path()));
    assert!(load(&[first, copy]).is_ok());
    assert!(refusal(&[first, copy, tuned]).starts_with("rank 2: its model differs"));
    assert!(
        refusal(&[first, Rank { version: Some("9.9"), ..copy }, copy])
            .starts_with("rank 1: it runs ettin 9.9")
    );
    assert_eq!(refusal(&[first, Rank { open: || Err("no GPU".to_owned()), ..copy }]), "rank 1: no GPU");
    assert!(refusal(&[first; 4]).contains("3 layers cannot be split over 4 ranks"));
}

#[test]
fn ranks_on_one_machine_divide_its_memory() {
    let folder = folder_of(&Tiny::qwen3());
    let apart = Rank { open: || Ok((cpu(), offer(600))), ..Rank::of(folder.path()) };
    let beside =
        Rank { open: || Ok((cpu(), Offer { machine: Some("a".to_owned()), ..offer(600) })), ..apart };
    let members = gather(&[beside, apart, beside, apart]).unwrap().members();
    assert_eq!(Vec::from_iter(members.iter().map(|member| member.budget_bytes)), [300, 600, 300, 600]);
}

#[test]
fn a_step_that_a_follower_refuses_fails_alone_and_a_copy_ends_the_job() {
    let folder = folder_of(&Tiny::qwen_hybrid());
    // Rank 0 then has only the last layer, so a follower is the first to find the slot missing.
    let mut pipeline = load(&[Rank::of(folder.path()); 4]).unwrap();
    let mut batch = Batch::default();
    batch.push_run(
        Phase::Prefill,
        Past { slot: 99, pages: &[99], ..Past::default() },
        [Row::token(1, 0, true)],
    );
    let error = pipeline.forward(&batch, &mut Vec::new()).unwrap_err();
    assert!(error.to_string().starts_with("rank 1: ") && !error.is_device_lost(), "{error}");
    assert!(together(&mut Engine::new(pipeline), &[request(30, 3)])[0].1.is_ok());

    let mut pipeline = load(&[Rank::of(folder.path()); 2]).unwrap();
    assert!(pipeline.copy(Unit::Slot(0), Unit::Slot(99)).is_err());
    for (_, outcome) in together(&mut Engine::new(pipeline), &[request(100, 3), request(5, 3)]) {
        assert!(outcome.unwrap_err().is_device_lost());
    }
}
