//! The cuts of a model that several devices hold.

use ettin_formats::{Checkpoint, safetensors};
use ettin_model::{
    Blueprint, Fit, Member, Model, Options, RandomWeights, Share, Sharing, Split, TargetModel,
};
use ettin_ops::reference::ReferenceDevice;
use ettin_ops::{Unit, Workspace};
use ettin_testkit::Tiny;
use fastrand::Rng;

use crate::{Sequence, folder_of, tokens};

fn glm_at_four_bits() -> Blueprint<'static> {
    let format = "exl3-4".parse().unwrap();
    Blueprint::random(
        (TargetModel::named("glm").unwrap().spec)(),
        RandomWeights { experts: format, dense: format },
    )
    .unwrap()
}

fn member(gib: usize) -> Member {
    Member { budget_bytes: gib << 30, process_bytes: 1 << 29, workspace: Workspace::default() }
}

#[test]
fn equal_boxes_get_equal_weights_and_a_small_one_gets_less() {
    let blueprint = glm_at_four_bits();
    let weights = |budgets: [usize; 2]| {
        let split = Split::new(&blueprint, &budgets.map(member)).unwrap();
        let Fit::Within(options) = split.fit(&Options::default(), Some(Sharing::default())).unwrap() else {
            return None;
        };
        let (own, share) = split.shares(&options).unwrap().remove(0);
        Some(split.plan(&own, share).unwrap().tensors.resident as f64 / blueprint.bytes().resident as f64)
    };
    assert!((0.48..0.52).contains(&weights([115, 115]).unwrap()));
    assert_eq!(weights([115, 115]), weights([400, 115]));
    assert!((0.25..0.37).contains(&weights([56, 115]).unwrap()));
    assert!((0.63..0.75).contains(&weights([115, 56]).unwrap()));
    assert_eq!(weights([115, 28]), None);
}

#[test]
fn shares_fit_their_budgets_and_add_up_to_the_model() {
    let (blueprint, mut rng, mut outcomes) = (glm_at_four_bits(), Rng::with_seed(0), [0; 2]);
    let wishes = Options { context_len: Some(100_000), step_rows: Some(512), ..Options::default() };
    let whole = blueprint.plan(&wishes).unwrap();
    let layer_bytes = whole.total_bytes() / 40;
    for _ in 0..30 {
        let count = rng.usize(2..6);
        let members = Vec::from_iter((0..count).map(|_| member(rng.usize(8..330 / count))));
        let split = Split::new(&blueprint, &members).unwrap();
        let fit = split.fit(&wishes, None).unwrap();
        outcomes[usize::from(matches!(fit, Fit::Within(_)))] += 1;
        let Fit::Within(options) = fit else {
            assert!(
                split.budget_bytes() < whole.total_bytes() + count * (layer_bytes + (2 << 30)),
                "{members:?}"
            );
            continue;
        };
        let plans =
            split.shares(&options).unwrap().into_iter().map(|(own, share)| split.plan(&own, share).unwrap());
        let plans = Vec::from_iter(plans);
        assert!(plans.iter().zip(&members).all(|(plan, member)| plan.total_bytes() <= member.budget_bytes));
        for layer in (0..blueprint.spec().layers.len()).map(Some).chain([None]) {
            assert_eq!(plans.iter().filter(|plan| plan.share.holds(layer)).count(), 1);
        }
        assert_eq!(plans.iter().map(|plan| plan.tensors.resident).sum::<usize>(), whole.tensors.resident);
        for unit in [Unit::Page(0), Unit::Slot(0)] {
            assert_eq!(plans.iter().map(|plan| plan.unit_bytes(unit)).sum::<usize>(), whole.unit_bytes(unit));
        }
    }
    assert!(outcomes.iter().all(|&count| count >= 5), "{outcomes:?}");
}

#[test]
fn a_share_neither_reads_nor_runs_the_other_layers() {
    let tiny = Tiny::qwen3();
    let (folder, mut tensors) = (folder_of(&tiny), tiny.tensors());
    let norm =
        tensors.iter_mut().find(|tensor| tensor.name == "model.layers.1.input_layernorm.weight").unwrap();
    norm.data = vec![0xff; norm.data.len()].into();
    safetensors::write(&folder.path().join("model.safetensors"), &tensors).unwrap();
    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    let load = |share| {
        let device = Box::new(ReferenceDevice::default());
        Model::load_share(&Blueprint::new(&checkpoint).unwrap(), &Options::default(), share, device, &|_| {})
    };
    for share in [Share::Whole, Share::Inner(1..2), Share::Outer(0..1)] {
        assert!(load(share).err().unwrap().to_string().contains("is not finite"));
    }
    assert!(load(Share::Inner(2..3)).is_err() && load(Share::Inner(0..1)).is_ok());
    let (mut outer, batch) =
        (load(Share::Outer(1..2)).unwrap(), Sequence::of(&tokens(3)).batch(0..3, |_| false));
    assert!(outer.forward_layers(&batch, 0..1, None).is_ok() && outer.forward(&batch).is_err());
}
