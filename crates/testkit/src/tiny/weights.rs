//! Random tensors in each storage format. Quantized ones are random codes, so no quantizer is needed.

use ettin_formats::{Dtype, Tensor};
use half::{bf16, f16};
use serde_json::{Value, json};

/// The format of a folder's matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// Plain BF16.
    Bf16,
    /// Plain F16, with the same values.
    F16,
    /// FP8 in blocks of 128x128, with the embedding table in BF16.
    Fp8,
    /// MXFP4, with the embedding table in BF16.
    Mxfp4,
    /// EXL3 in mixed bitrates and codebooks, with a quantized embedding table.
    Exl3,
}

impl Storage {
    pub(super) fn quantization_config(self) -> Option<Value> {
        match self {
            Self::Bf16 | Self::F16 => None,
            Self::Fp8 => Some(json!({"quant_method": "fp8", "weight_block_size": [128, 128]})),
            Self::Mxfp4 => Some(json!({"quant_method": "mxfp4"})),
            Self::Exl3 => Some(json!({"quant_method": "exl3"})),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Norm(usize),
    Table { rows: usize, cols: usize },
    Linear { rows: usize, cols: usize, bias: bool },
}

pub(super) struct Module {
    name: String,
    pub gguf_name: String,
    shape: Shape,
}

/// SplitMix64 seeded by a name. A library's generator could change its sequence between releases.
pub(super) struct Random(u64);

impl Random {
    pub fn new(name: &str) -> Self {
        Self(name.bytes().fold(0, |hash, byte| Self(hash ^ u64::from(byte)).next()))
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        bits ^ (bits >> 31)
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.next() as u8).collect()
    }

    /// Within `spread` of `centre`, in 255 steps.
    pub fn values(&mut self, len: usize, centre: f32, spread: f32) -> Vec<f32> {
        (0..len).map(|_| centre + spread * ((self.next() % 255) as f32 - 127.0) / 128.0).collect()
    }

    fn signed(&mut self, magnitudes: Vec<f32>) -> Vec<f32> {
        magnitudes.into_iter().map(|value| if self.next() & 1 == 0 { value } else { -value }).collect()
    }
}

/// A tensor of F32, F16 or BF16.
pub(super) fn floats(name: String, dtype: Dtype, shape: &[usize], values: Vec<f32>) -> Tensor {
    let encode: fn(f32) -> [u8; 2] = match dtype {
        Dtype::F32 => return Tensor::from_f32(name, shape, &values),
        Dtype::F16 => |value| f16::from_f32(value).to_le_bytes(),
        _ => |value| bf16::from_f32(value).to_le_bytes(),
    };
    Tensor::new(name, dtype, shape, values.into_iter().flat_map(encode).collect::<Vec<_>>())
}

/// A copy of a tensor of floats, in the same type, with every value multiplied by `factor`.
pub fn scaled(tensor: &Tensor, factor: f32) -> Tensor {
    let values = tensor.to_f32().expect("floats").into_iter().map(|value| value * factor).collect();
    floats(tensor.name.clone(), tensor.dtype, &tensor.shape, values)
}

/// Near `cols^-0.5` in deviation, so that activations keep their size. BF16 and F16 both hold the values.
const WEIGHT_SPREAD: f32 = 0.125;

impl Module {
    pub fn new(name: &str, gguf_name: &str, shape: Shape) -> Self {
        Self { name: name.to_owned(), gguf_name: gguf_name.to_owned(), shape }
    }

    pub fn tensors(&self, storage: Storage) -> Vec<Tensor> {
        let random = &mut Random::new(&self.name);
        let float = if matches!(storage, Storage::F16 | Storage::Exl3) { Dtype::F16 } else { Dtype::BF16 };
        let mut tensors = match (self.shape, storage) {
            (Shape::Norm(len), _) => vec![self.floats("weight", float, &[len], random.values(len, 1.0, 0.5))],
            (Shape::Table { rows, cols }, Storage::Exl3) => self.exl3_table(random, rows, cols),
            (Shape::Linear { rows, cols, .. }, Storage::Exl3) => self.exl3_linear(random, rows, cols),
            (Shape::Linear { rows, cols, .. }, Storage::Fp8) => self.fp8(random, rows, cols),
            (Shape::Linear { rows, cols, .. }, Storage::Mxfp4) => self.mxfp4(random, rows, cols),
            (Shape::Table { rows, cols } | Shape::Linear { rows, cols, .. }, _) => {
                vec![self.floats(
                    "weight",
                    float,
                    &[rows, cols],
                    random.values(rows * cols, 0.0, WEIGHT_SPREAD),
                )]
            }
        };
        if let Shape::Linear { rows, bias: true, .. } = self.shape {
            let len = if storage == Storage::Exl3 { rows.next_multiple_of(128) } else { rows };
            tensors.push(self.floats("bias", float, &[len], random.values(len, 0.0, 0.25)));
        }
        tensors
    }

    fn part(&self, suffix: &str, dtype: Dtype, shape: &[usize], data: Vec<u8>) -> Tensor {
        Tensor::new(format!("{}.{suffix}", self.name), dtype, shape, data)
    }

    fn floats(&self, suffix: &str, dtype: Dtype, shape: &[usize], values: Vec<f32>) -> Tensor {
        floats(format!("{}.{suffix}", self.name), dtype, shape, values)
    }

    fn fp8(&self, random: &mut Random, rows: usize, cols: usize) -> Vec<Tensor> {
        let not_nan = |code: u8| if code & 127 == 127 { 0 } else { code };
        let codes = random.bytes(rows * cols).into_iter().map(not_nan).collect();
        let grid = [rows.div_ceil(128), cols.div_ceil(128)];
        let scales = random.values(grid[0] * grid[1], 7e-4, 3e-4);
        vec![
            self.part("weight", Dtype::F8_E4M3, &[rows, cols], codes),
            Tensor::from_f32(format!("{}.weight_scale_inv", self.name), &grid, &scales),
        ]
    }

    fn mxfp4(&self, random: &mut Random, rows: usize, cols: usize) -> Vec<Tensor> {
        let exponents = random.bytes(rows * cols / 32).into_iter().map(|byte| 120 + byte % 3).collect();
        vec![
            self.part("weight", Dtype::U8, &[rows, cols / 2], random.bytes(rows * cols / 2)),
            self.part("weight_scale", Dtype::U8, &[rows, cols / 32], exponents),
        ]
    }

    fn exl3_linear(&self, random: &mut Random, rows: usize, cols: usize) -> Vec<Tensor> {
        const MUL1: Option<(&str, u32)> = Some(("mul1", 0x83DC_D12D));
        const MCG: Option<(&str, u32)> = Some(("mcg", 0xCBAC_1FED));
        let kinds = [(32, MUL1), (40, MUL1), (48, MUL1), (64, MUL1), (96, MUL1), (48, MCG), (80, None)];
        let (words, marker) = kinds[random.next() as usize % kinds.len()];
        let (inputs, outputs) = (cols.next_multiple_of(128), rows.next_multiple_of(128));
        let shape = [inputs / 16, outputs / 16, words];
        let mut tensors =
            vec![self.part("trellis", Dtype::I16, &shape, random.bytes(2 * shape.iter().product::<usize>()))];
        for (suffix, len, size) in [("suh", inputs, WEIGHT_SPREAD / 2.0), ("svh", outputs, 1.0)] {
            let magnitudes = random.values(len, size, size / 2.0);
            tensors.push(self.floats(suffix, Dtype::F16, &[len], random.signed(magnitudes)));
        }
        tensors.extend(
            marker
                .map(|(name, multiplier)| self.part(name, Dtype::I32, &[], multiplier.to_le_bytes().into())),
        );
        tensors
    }

    fn exl3_table(&self, random: &mut Random, rows: usize, cols: usize) -> Vec<Tensor> {
        const CODE_WORDS: usize = 16 * 3;
        let rings = cols.div_ceil(256);
        let mut trellis = Vec::new();
        for scale in random.values(rows * rings, WEIGHT_SPREAD, WEIGHT_SPREAD / 2.0) {
            trellis.extend(f16::from_f32(scale).to_le_bytes());
            trellis.extend(random.bytes(2 * CODE_WORDS));
        }
        vec![
            self.part("trellis", Dtype::I16, &[rows, rings * (1 + CODE_WORDS)], trellis),
            self.floats("signs", Dtype::F16, &[rings, 256], random.signed(vec![1.0; rings * 256])),
        ]
    }
}
