//! Checkpoints in each published layout and storage type, with their drafters and towers.

use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, DraftFiles, TowerFiles};
use ettin_quant::Quantizer;
use ettin_testkit::Tiny;

use crate::{logits, median_error, quantized, settings};

#[test]
fn every_layout_keeps_its_logits_its_drafter_and_its_tower() {
    let tokens = Vec::from_iter((0..40).map(|at| at * 37 % 250));
    let dense = Tiny::golden().into_iter().filter(|(name, _)| !name.contains("exl3"));
    for (name, model) in Tiny::hybrids().into_iter().chain(dense) {
        let source = model.folder();
        let checkpoint = Checkpoint::open(source.path()).unwrap();
        let spec = Blueprint::new(&checkpoint).unwrap().spec().clone();
        let heads = DraftFiles::within(&checkpoint, &spec).unwrap();
        // Searching all would take minutes, and floats are joined, split and scaled in the same way.
        let drafter = if heads.is_some() { "drafter = 16" } else { "" };
        let scaled = if name.starts_with("mimo") { "o_proj = 8\n\"drafter.o_proj\" = 8" } else { "" };
        let recipe = format!("layers = 16\nhead = 8\n{drafter}\n{scaled}");
        let folder = quantized(source.path(), settings(&recipe));
        let error =
            median_error(&logits(folder.path(), &tokens), &logits(source.path(), &tokens), tokens.len());
        assert!(error < 0.02, "{name}: {error}");

        let pack = Checkpoint::open(folder.path()).unwrap();
        let blueprint = Blueprint::new(&pack).unwrap();
        assert_eq!(DraftFiles::within(&pack, blueprint.spec()).unwrap().is_some(), heads.is_some(), "{name}");
        let tower = |model, spec| TowerFiles::find(model, spec).unwrap().map(|files| files.spec().clone());
        assert_eq!(tower(&pack, blueprint.spec()), tower(&checkpoint, &spec), "{name}");
        for tensor in checkpoint.tensors().iter().filter(|tensor| tensor.name.contains("visual.")) {
            assert!(*pack.tensor(&tensor.name).unwrap().data == *tensor.data, "{}", tensor.name);
        }
    }
}

#[test]
fn a_matrix_with_a_factor_in_it_cannot_stay_floats() {
    let source = Tiny::mimo().folder();
    let refusal = Quantizer::new(&Checkpoint::open(source.path()).unwrap(), settings("layers = 16")).err();
    assert!(refusal.unwrap().to_string().contains("o_proj cannot have 16 bits"));
}
