//! Finding a layer's tensors, and refusing those that would be misread.

use ettin_formats::exl3::Codebook;
use ettin_formats::{Checkpoint, Dtype, Tensor, safetensors};

use crate::support::{assert_refused, checkpoint_of, exl3_layer, filled, relative_error, scratch, zeros};

fn dtype(name: &str) -> Dtype {
    Dtype::from_safetensors_name(name).unwrap()
}

#[test]
fn a_padded_exl3_layer_at_an_odd_offset_beats_a_weight_and_agrees_with_itself() {
    let (rows, cols) = (130, 200);
    let (layer, mut tensors) = exl3_layer(rows, cols, 5);
    tensors.insert(0, zeros("odd", Dtype::U8, &[1]));
    tensors.extend([filled("p.weight", &[rows, cols], 1.0), filled("p.bias", &[256], 2.0)]);
    let checkpoint = checkpoint_of(&tensors);
    assert_eq!(checkpoint.tensor("p.trellis").unwrap().data.as_ptr() as usize % 2, 1);
    assert_eq!(checkpoint.vector("p.bias", rows).unwrap(), vec![2.0; rows]);

    let matrix = checkpoint.matrix("p", rows, cols).unwrap();
    assert_eq!((matrix.rows(), matrix.cols(), &*matrix.format_name()), (rows, cols, "EXL3 2.5 mul1"));
    assert_eq!(matrix.stored_bytes(), 256 * 256 * 5 / 16 + 2 * 256 * 2);
    let weights = matrix.to_f32();
    for index in [0, 127, 129] {
        let mut row = vec![f32::NAN; cols];
        matrix.decode_row(index, &mut row);
        assert_eq!(row, weights[index * cols..][..cols]);
    }
    let x: Vec<f32> = (0..cols).map(|i| (i as f32).sin()).collect();
    let y: Vec<f32> = weights.chunks(cols).map(|row| row.iter().zip(&x).map(|(w, x)| w * x).sum()).collect();
    assert!(relative_error(&layer.forward(&x), &y) < 1e-5);
}

#[test]
fn damaged_exl3_layers_are_refused() {
    let changed = |half_bits, removed: &str, added: Option<Tensor>| {
        let (_, mut tensors) = exl3_layer(128, 128, half_bits);
        tensors.retain(|tensor| tensor.name != removed);
        tensors.extend(added);
        let checkpoint = checkpoint_of(&tensors);
        checkpoint.matrix("p", 128, 128).and_then(|_| checkpoint.verify("p"))
    };
    let replaced = |tensor: Tensor| changed(4, &tensor.name.clone(), Some(tensor));
    let mcg = Tensor::new("p.mcg", Dtype::I32, &[], Codebook::Mcg.multiplier().to_le_bytes().to_vec());

    assert_refused(
        replaced(zeros("p.mul1", Dtype::I32, &[])),
        &["model.safetensors", "p.mul1", "0x83DCD12D"],
    );
    assert_refused(replaced(mcg.clone()), &["p.mul1", "mcg marker"]);
    assert_refused(changed(5, "p.mul1", Some(mcg)), &["2.5 bits", "mcg codebook"]);
    assert_refused(changed(9, "", None), &["4.5 bits"]);
    assert_refused(changed(18, "", None), &["9 bits"]);
    assert_refused(changed(4, "p.svh", None), &["p.svh is missing"]);
    assert_refused(replaced(zeros("p.trellis", Dtype::I16, &[8, 8, 33])), &["2.0625 bits"]);
    assert_refused(
        replaced(zeros("p.trellis", Dtype::I16, &[8, 16, 32])),
        &["[8, 16, 32], expected [8, 8, 32]"],
    );
    assert_refused(replaced(zeros("p.trellis", Dtype::I32, &[8, 8, 32])), &["I32, expected I16"]);
    assert_refused(replaced(zeros("p.trellis", Dtype::I16, &[9])), &["2 or 3 dimensions"]);
    assert_refused(replaced(filled("p.suh", &[64], 1.0)), &["p.suh has shape [64], expected [128]"]);
    assert_refused(replaced(filled("p.suh", &[128], f32::NAN)), &["p.suh holds NaN"]);

    let table = checkpoint_of(&[zeros("t.trellis", Dtype::I16, &[4, 50]), filled("t.signs", &[1, 256], 1.0)]);
    assert_refused(table.matrix("t", 4, 256), &["t.trellis", "50 words"]);
    assert_refused(table.matrix("t", 4, usize::MAX), &["t.signs"]);
}

#[test]
fn shapes_are_checked() {
    let checkpoint = checkpoint_of(&[filled("p.weight", &[2, 3], 1.0), filled("gate.weight", &[3], 1.0)]);
    assert_refused(
        checkpoint.matrix("p", 3, 2),
        &["model.safetensors", "p.weight", "[2, 3], expected [3, 2]"],
    );
    assert_refused(checkpoint.vector("p.weight", 6), &["[2, 3], expected [6]"]);
    assert_refused(checkpoint.matrix("q", 2, 3), &["q.weight is missing"]);
    assert_refused(checkpoint.vector("q.bias", 2), &["q.bias is missing"]);
    assert_refused(checkpoint.matrix("gate", 3, 1), &["[3], expected [3, 1]"]);
    assert_eq!(checkpoint.matrix("gate", 1, 3).unwrap().to_f32(), [1.0; 3]);
    assert!(checkpoint.has_matrix("p") && !checkpoint.has_matrix("q"));
}

#[test]
fn scales_may_have_each_name_and_type() {
    let ones = Tensor::new("p.weight", Dtype::F8_E4M3, &[1, 2], vec![0x38; 2]);
    let twos = [(Dtype::F32, vec![0, 0, 0, 0x40]), (Dtype::F16, vec![0, 0x40]), (Dtype::BF16, vec![0, 0x40])];
    for name in ["p.weight_scale_inv", "p.weight_scale"] {
        for (dtype, two) in twos.clone() {
            let checkpoint = checkpoint_of(&[ones.clone(), Tensor::new(name, dtype, &[1, 1], two)]);
            assert_eq!(checkpoint.matrix("p", 1, 2).unwrap().to_f32(), [2.0; 2]);
        }
    }
    for (name, dtype) in [("p.weight", Dtype::F8_E8M0), ("p.weight_packed", Dtype::U8)] {
        let codes = Tensor::new(name, Dtype::U8, &[1, 16], vec![0xF2; 16]);
        let checkpoint = checkpoint_of(&[codes, Tensor::new("p.weight_scale", dtype, &[1, 1], vec![128])]);
        assert_eq!(checkpoint.matrix("p", 1, 32).unwrap().to_f32(), [2.0, -12.0].repeat(16));
    }
}

#[test]
fn other_schemes_are_refused_by_name() {
    let fp8 = zeros("p.weight", Dtype::F8_E4M3, &[256, 256]);
    let packed = zeros("p.weight", Dtype::U8, &[256, 128]);
    let small = |name| zeros(name, Dtype::I32, &[1]);
    let cases = [
        (vec![small("p.qweight"), small("p.g_idx"), small("p.scales")], "with GPTQ"),
        (vec![small("p.qweight"), small("p.scales")], "AWQ"),
        (vec![small("p.q_weight")], "EXL2"),
        (vec![packed.clone(), small("p.weight.absmax")], "bitsandbytes"),
        (vec![zeros("p.weight", dtype("U32"), &[256, 32]), small("p.scales")], "MLX"),
        (vec![packed.clone(), small("p.weight_scale_2")], "NVFP4"),
        (vec![small("p.weight_packed"), small("p.weight_shape")], "compressed-tensors"),
        (vec![filled("p.weight", &[256, 256], 1.0), small("p.scale")], "separate scale"),
        (vec![packed.clone(), zeros("p.weight_scale", Dtype::F8_E4M3, &[256, 16])], "F8_E4M3 scales"),
        (vec![packed, zeros("p.weight_scale", Dtype::U8, &[256, 16])], "expected [256, 8]"),
        (vec![zeros("p.weight", dtype("I8"), &[256, 256])], "type I8"),
        (vec![zeros("p.weight", dtype("F8_E5M2"), &[256, 256])], "type F8_E5M2"),
        (vec![fp8.clone(), filled("p.weight_scale", &[256, 1], 1.0)], "128x128"),
        (vec![fp8.clone(), filled("p.weight_scale", &[], 1.0)], "128x128"),
        (vec![fp8.clone(), zeros("p.weight_scale_inv", Dtype::U8, &[2, 2])], "type U8"),
        (vec![fp8], "p.weight_scale_inv is missing"),
    ];
    for (tensors, cause) in cases {
        let checkpoint = checkpoint_of(&tensors);
        assert!(checkpoint.has_matrix("p"));
        assert_refused(checkpoint.matrix("p", 256, 256), &[cause]);
    }
}

#[test]
fn schemes_that_the_config_declares_are_checked() {
    let folder = scratch();
    safetensors::write(&folder.path().join("model.safetensors"), &[filled("a", &[1], 1.0)]).unwrap();
    let open = |config: &str| {
        std::fs::write(folder.path().join("config.json"), config).unwrap();
        Checkpoint::open(folder.path())
    };
    let quantized = |fields: &str| open(&format!(r#"{{"quantization_config": {{{fields}}}}}"#));
    quantized(r#""quant_method": "fp8", "weight_block_size": [128, 128]"#).unwrap();
    assert_refused(quantized(r#""quant_method": "gptq""#), &["config.json", "gptq"]);
    assert_refused(quantized(r#""quant_method": "fp8", "weight_block_size": [64, 64]"#), &["[64,64]"]);
    assert_refused(
        quantized(r#""quant_method": "compressed-tensors", "transform_config": {"a": 1}"#),
        &["rotations"],
    );
    assert_refused(open(r#"{"quantization": {"group_size": 64, "bits": 4}}"#), &["MLX"]);
}

#[test]
fn only_a_pack_may_pad_the_outputs_of_a_plain_layer() {
    let plain = [filled("head.weight", &[128, 2], 3.0), filled("head.bias", &[128], 2.0)];
    assert_refused(checkpoint_of(&plain).matrix("head", 5, 2), &["expected [5, 2]"]);
    let pack = checkpoint_of(&[&plain[..], &exl3_layer(128, 128, 4).1].concat());
    assert_eq!(pack.matrix("head", 5, 2).unwrap().to_f32(), [3.0; 10]);
    assert_eq!(pack.vector("head.bias", 5).unwrap(), [2.0; 5]);
}
