//! The listings of EXL3 packs, derived from their source checkpoints' by the converter's rules.

use ettin_formats::Dtype;

use crate::listing::{Listed, Listing};

/// The tensors of a mul1 layer.
fn layer(module: &str, rows: usize, cols: usize, bits: f32) -> Vec<Listed> {
    let (rows, cols) = (rows.next_multiple_of(128), cols.next_multiple_of(128));
    let tensors = [
        ("trellis", Dtype::I16, vec![cols / 16, rows / 16, (16.0 * bits) as usize]),
        ("suh", Dtype::F16, vec![cols]),
        ("svh", Dtype::F16, vec![rows]),
        ("mul1", Dtype::I32, vec![]),
    ];
    tensors.map(|(part, dtype, shape)| Listed { name: format!("{module}.{part}"), dtype, shape }).to_vec()
}

/// Replaces each tensor but the source's scales with what `convert(tensor, module)` makes of it.
fn converted(source: Listing, convert: impl Fn(&Listed, &str) -> Vec<Listed>) -> Listing {
    let weights = source.tensors.iter().filter(|tensor| !tensor.name.contains(".weight_scale"));
    let tensors =
        weights.flat_map(|tensor| convert(tensor, tensor.name.trim_end_matches(".weight"))).collect();
    Listing { tensors, ..source }
}

fn layer_number(module: &str) -> usize {
    module.split('.').find_map(|part| part.parse().ok()).unwrap()
}

/// turboderp's 2.05 bpw GLM-5.3-Flash, with the experts of `finer_layers` layers at 3 bits in place of 2.
pub fn glm(source: Listing, finer_layers: usize) -> Listing {
    converted(source, |tensor, module| {
        let last = module.rsplit('.').next().unwrap();
        let quantized = |bits| layer(module, tensor.shape[0], tensor.shape[1], bits);
        match last {
            _ if module.contains(".visual.") && tensor.shape.len() == 2 => quantized(6.0),
            _ if module.contains(".experts.") => {
                quantized(if (3..3 + finer_layers).contains(&layer_number(module)) { 3.0 } else { 2.0 })
            }
            _ if module.contains(".shared_experts.") => quantized(4.0),
            "q_proj" => {
                layer(&module.replace("q_proj", "qkv_proj"), 3 * tensor.shape[0], tensor.shape[1], 4.0)
            }
            "q_conv1d" => {
                let (name, shape) =
                    (tensor.name.replace("q_conv1d", "conv1d"), vec![3 * tensor.shape[0], 1, 4]);
                vec![Listed { name, shape, ..*tensor }]
            }
            "k_proj" | "v_proj" | "k_conv1d" | "v_conv1d" => Vec::new(),
            "q_a_proj" | "q_b_proj" | "kv_a_proj_with_mqa" | "o_proj" | "wq_b" => quantized(4.0),
            "gate_proj" | "up_proj" | "down_proj" | "eh_proj" => quantized(3.0),
            "lm_head" => quantized(5.0),
            "hc_attn_fn" | "hc_ffn_fn" | "index_kpool_compress_ape" => {
                vec![Listed { dtype: Dtype::F32, ..tensor.clone() }]
            }
            _ => vec![tensor.clone()],
        }
    })
}

/// A MiMo-V2.6-Flash pack whose experts have 2.5 bits, or 3 in `finer_layers` layers.
pub fn mimo(source: Listing, finer_layers: usize) -> Listing {
    const QUERY_ROWS: usize = 64 * 192;
    converted(source, |tensor, module| match module.rsplit('.').next().unwrap() {
        _ if module.contains(".experts.") => {
            // The source packs two weights in a byte.
            let bits = if layer_number(module) <= finer_layers { 3.0 } else { 2.5 };
            layer(module, tensor.shape[0], 2 * tensor.shape[1], bits)
        }
        "qkv_proj" => {
            // Each value head is padded from 128 channels to a key's 192.
            let key_rows = (tensor.shape[0] - QUERY_ROWS) / (192 + 128) * 192;
            let part = |(name, rows)| layer(&module.replace("qkv_proj", name), rows, tensor.shape[1], 4.0);
            [("q_proj", QUERY_ROWS), ("k_proj", key_rows), ("v_proj", key_rows)].map(part).concat()
        }
        "o_proj" | "gate_proj" | "up_proj" | "down_proj" | "eh_proj" => {
            layer(module, tensor.shape[0], tensor.shape[1], 4.0)
        }
        "lm_head" => layer(module, tensor.shape[0], tensor.shape[1], 6.0),
        _ => vec![tensor.clone()],
    })
}
