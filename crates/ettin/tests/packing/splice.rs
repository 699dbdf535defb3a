use ettin_formats::Checkpoint;
use ettin_testkit::Tiny;

use crate::{Desk, IDLE_LAYER};

fn with_two_packs() -> Desk {
    let desk = Desk::new();
    desk.pinned("source", "o_proj = 2", "low");
    desk.pinned("source", "o_proj = 5\nk_proj = 8", "high");
    desk
}

#[test]
fn parts_come_from_the_packs_that_are_named_or_that_gain_the_most() {
    let desk = with_two_packs();
    desk.run("splice -m low --take Attention:1-2=high --take k_proj:2=low --out named");
    let [low, high, named] = ["low", "high", "named"].map(|name| Checkpoint::open(desk.path(name)).unwrap());
    let is_taken = |name: &str| {
        name.contains(".1.self_attn") || name.contains(".2.self_attn") && !name.contains("k_proj")
    };
    let expected = [(&low, false), (&high, true)]
        .map(|(pack, wanted)| pack.tensors().iter().filter(move |own| is_taken(&own.name) == wanted));
    let expected = Vec::from_iter(expected.into_iter().flatten());
    assert_eq!(named.tensors().len(), expected.len());
    assert!(expected.iter().all(|own| *named.tensor(&own.name).unwrap().data == *own.data));
    assert!(!desk.run("run -m named -p hello -n 8 --temp 0").is_empty());

    // Enough for two of the three output projections at 5 bits.
    desk.run("splice -m low --take o_proj:0,2=high --out best");
    let mix = "splice -m low --with high -f text --cal-cols 64 --out mixed --size";
    desk.assert_refused(&format!("{mix} 0.1MB"), "the smallest mix");
    let size = desk.size("best") + 30_000;
    desk.run(&format!("{mix} {}MB", size as f64 / 1e6));
    assert!(desk.size("mixed") <= size);
    let bits = [0, 1, 2].map(|layer| desk.output_bits("mixed", layer));
    assert_eq!(bits, [0, 1, 2].map(|layer| if layer == IDLE_LAYER { 2.0 } else { 5.0 }));
}

#[test]
fn packs_of_other_models_and_wrong_parts_are_refused() {
    let desk = with_two_packs();
    desk.write_model("tuning", &Tiny::qwen2(), ("layers.2.input_layernorm", 1.01));
    desk.pinned("tuning", "o_proj = 2", "tuned");
    Tiny::llama().write_folder(&desk.path("llama"));
    desk.pinned("llama", "\"k_proj:0\" = 2", "other");
    for (options, cause) in [
        ("--take layers:1=tuned", "is not of the same model"),
        ("--with tuned --size 1GB", "is not of the same model"),
        ("--take head=other", "their configs differ"),
        ("--take layers:1=source", "is not an EXL3 pack"),
        ("--take layers:1-3=high", "0 to 2"),
        ("--take experts=high", "names nothing"),
        ("--take high", "give a part and a pack"),
        ("--take head=absent", "cannot be read"),
        ("--with high", "--size"),
    ] {
        desk.assert_refused(&format!("splice -m low --out new {options}"), cause);
    }
    desk.assert_refused("splice -m low --take head=high --out high", "already exists");
    assert!(!desk.path("new").exists() && !desk.path("new.partial").exists());
}
