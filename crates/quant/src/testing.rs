//! What the unit tests share.

use std::path::Path;

use ettin_formats::Checkpoint;

/// A file of ExLlamaV3's results.
pub fn vectors(name: &str) -> Checkpoint {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../formats/tests/data/exl3");
    Checkpoint::open_alone(&folder.join(name).with_extension("safetensors")).unwrap()
}
