//! Refuses by name the quantization schemes that have no decoder, so that none is misread.

use std::fmt::Display;
use std::path::Path;

use serde_json::{Value, json};

use super::Checkpoint;
use crate::{Error, Fp8Matrix, Result, Tensor};

/// Tensors of a layer that give a scheme away, the more specific first.
const FOREIGN_PARTS: [(&str, &str); 13] = [
    ("g_idx", "GPTQ"),
    ("qweight", "AWQ or GPTQ"),
    ("q_weight", "EXL2"),
    ("W_q", "HQQ"),
    ("codebooks", "AQLM"),
    ("weight.absmax", "bitsandbytes"),
    ("SCB", "bitsandbytes"),
    ("scales", "MLX"),
    ("weight_scale_2", "NVFP4"),
    ("weight_global_scale", "NVFP4"),
    ("weight_shape", "compressed-tensors integers"),
    ("weight_zero_point", "compressed-tensors integers"),
    ("scale", "a separate scale tensor"),
];

/// Whole-model schemes whose layers `matrices` and `exl3_layers` go on to check one by one.
const KNOWN_METHODS: [&str; 4] = ["exl3", "fp8", "mxfp4", "compressed-tensors"];

pub(super) fn unsupported(path: &Path, what: impl Display) -> Error {
    let supported = "GGUF, EXL3, or safetensors in BF16, F16, F32, 128x128 block FP8 or MXFP4";
    Error::new(path, format_args!("{what}, which is not supported; use the model as {supported}"))
}

/// Checks what config.json says of the quantization, some of which the tensors do not show.
pub(super) fn check_config(path: &Path, config: &Value) -> Result<()> {
    let quantization = &config["quantization_config"];
    let block = &quantization["weight_block_size"];
    let scheme = match quantization["quant_method"].as_str() {
        Some(method) if !KNOWN_METHODS.contains(&method) => method.to_owned(),
        None if config["quantization"]["group_size"].is_number() => "MLX".to_owned(),
        _ if !block.is_null() && *block != json!([Fp8Matrix::BLOCK, Fp8Matrix::BLOCK]) => {
            format!("FP8 in blocks of {block}")
        }
        _ if quantization["transform_config"].as_object().is_some_and(|groups| !groups.is_empty()) => {
            "rotations (transform_config)".to_owned()
        }
        _ => return Ok(()),
    };
    Err(unsupported(path, format_args!("the model is quantized with {scheme}")))
}

impl Checkpoint {
    /// A tensor of the layer `prefix` that belongs to a scheme without a decoder, and that scheme.
    pub(super) fn foreign_part(&self, prefix: &str) -> Option<(&Tensor, &'static str)> {
        FOREIGN_PARTS.iter().find_map(|&(suffix, scheme)| Some((self.part(prefix, suffix)?, scheme)))
    }
}
