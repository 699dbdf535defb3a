//! What all ranks must have in common.

use ettin_formats::{Checkpoint, Tensor};
use ettin_model::Blueprint;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// Reading 100 GB on every box would take a minute, so this many tensors give this many bytes each.
const SAMPLES: usize = 512;
const SAMPLE_BYTES: usize = 1024;

/// A version of ettin, and a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Of the program, with a hash of the sources that ranks must agree on.
    pub version: String,
    model: u64,
}

impl Identity {
    /// Covers the model's settings, every tensor's name, type and shape, and samples of their data, but not
    /// where the files lie. The blueprint has no drafters and no tower, which only rank 0 needs.
    pub fn new(blueprint: &Blueprint, checkpoint: Option<&Checkpoint>) -> Self {
        let mut hash = Xxh3::new();
        hash.update(format!("{:?} {}", blueprint.spec(), blueprint.bytes().resident).as_bytes());
        let is_gguf = checkpoint.is_some_and(|files| files.gguf().is_some());
        // Other files may lie in a folder, such as saved logits.
        let matters =
            |Tensor { name, .. }: &&Tensor| is_gguf || name.contains("model.") || name.contains("lm_head.");
        let tensors = Vec::from_iter(checkpoint.into_iter().flat_map(Checkpoint::tensors).filter(matters));
        for Tensor { name, dtype, shape, .. } in &tensors {
            hash.update(format!("{name} {dtype:?} {shape:?}").as_bytes());
        }
        for Tensor { data, .. } in tensors.iter().step_by(tensors.len().div_ceil(SAMPLES).max(1)) {
            let start = data.len().saturating_sub(SAMPLE_BYTES) / 2;
            let sample = start..data.len().min(start + SAMPLE_BYTES);
            hash.update(&data[sample.clone()]);
            data.release(sample);
        }
        let version =
            format!("{}{}", env!("CARGO_PKG_VERSION"), option_env!("ETTIN_SOURCES").unwrap_or_default());
        Self { version, model: hash.digest() }
    }

    /// Says how a follower's differs from rank 0's.
    pub(crate) fn check(&self, lead: &Self) -> Result<(), String> {
        if self.version != lead.version {
            let (own, other) = (&self.version, &lead.version);
            return Err(format!(
                "it runs ettin {own}, and rank 0 runs {other}; install the same on every box"
            ));
        }
        let differs = "its model differs from that of rank 0; give every box a copy of the same files";
        if self.model == lead.model { Ok(()) } else { Err(differs.to_owned()) }
    }
}
