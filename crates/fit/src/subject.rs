//! A model, in every format that it has or could have.

use std::path::PathBuf;

use ettin_formats::Checkpoint;
use ettin_model::{
    Blueprint, DraftFiles, Listed, ModelSpec, Outline, Part, Settings, TARGET_MODELS, TensorBytes, TowerFiles,
};
use ettin_ops::Usage;

use crate::recipes::{self, Recipe, is_routed};
use crate::{Basis, Error, Result, names};

/// A trellis is taken to be worth so many more bits a weight than blocks are.
const TRELLIS_BITS: f64 = 0.4;
/// Three bits of mantissa round about as finely as blocks of so many bits.
const FP8_BITS: f64 = 6.0;

/// A model in one format.
#[derive(Clone)]
pub struct Weights {
    /// The format's name, or the file's.
    pub name: String,
    pub(crate) basis: Basis,
    pub(crate) spec: ModelSpec,
    pub(crate) tensors: TensorBytes,
    pub(crate) download_bytes: usize,
    /// The part of that which is an `mmproj` file, and so need not be fetched.
    mmproj_bytes: usize,
    /// The language model's routed experts, which are among its resident tensors.
    pub(crate) routed_bytes: usize,
    pub(crate) is_trellis: bool,
    /// Whether every other format is made from this one.
    pub(crate) is_original: bool,
}

/// What is asked about.
#[derive(Clone)]
pub struct Subject {
    /// What it is called.
    pub name: String,
    pub(crate) outline: Outline,
    /// Its real files first.
    pub(crate) formats: Vec<Weights>,
}

fn original(is_fp8: bool, has_mxfp4: bool) -> &'static str {
    if has_mxfp4 {
        "FP8+MXFP4"
    } else if is_fp8 {
        "FP8"
    } else {
        "FP16"
    }
}

fn bytes_of(files: &[PathBuf]) -> usize {
    files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len() as usize).sum()
}

impl Subject {
    /// One of the catalogue's, also under its publisher's name.
    pub fn named(name: &str) -> Result<Self> {
        let target = names::find("model", name, TARGET_MODELS, |target| {
            let publisher = match target.alias {
                "glm" => "zai-org",
                "mimo" => "XiaomiMiMo",
                _ => "Qwen",
            };
            vec![target.name.to_owned(), target.alias.to_owned(), format!("{publisher}/{}", target.name)]
        })?;
        Ok(Self::rebuilt(
            target.name,
            target.outline()?,
            original(target.alias == "glm", target.alias == "mimo"),
        ))
    }

    /// By the settings alone.
    pub fn of_settings(name: &str, checkpoint: &Checkpoint) -> Result<Self> {
        let config = Settings::of_json(checkpoint, "config.json")?;
        let is = |key: &str, value: &str| {
            let stated = config
                .as_ref()
                .and_then(|config| config.get::<String>(&format!("quantization_config.{key}")).ok()?);
            stated.is_some_and(|own| own == value)
        };
        let mut outline = Outline::read(checkpoint)?;
        if let (Some(_), Ok(Some(tower))) = (checkpoint.gguf(), TowerFiles::find(checkpoint, &outline.spec)) {
            outline = Outline::new(ModelSpec { tower: Some(tower.spec().clone()), ..outline.spec }, 0)?;
        }
        Ok(Self::rebuilt(name, outline, original(is("quant_method", "fp8"), is("store_dtype", "mxfp4"))))
    }

    /// By a real model, which is its first format.
    pub fn of_files(name: &str, label: &str, checkpoint: &Checkpoint) -> Result<Self> {
        let mut subject = Self::of_settings(name, checkpoint)?;
        subject.add_files(label, checkpoint)?;
        Ok(subject)
    }

    pub(crate) fn rebuilt(name: &str, outline: Outline, original: &str) -> Self {
        let mixed = (original == "FP8+MXFP4").then(|| (original.to_owned(), Recipe::Fp8 { has_mxfp4: true }));
        let recipes = recipes::all(&outline.spec).into_iter().chain(mixed);
        let formats = recipes.map(|(name, recipe)| Weights {
            is_original: name == original,
            ..rebuild(&outline, name, recipe)
        });
        Self { name: name.to_owned(), formats: formats.collect(), outline }
    }

    /// Adds a real model, with the drafters and the tower that `serve` would load. Fails if it would not run.
    /// `label` is its file's name, or any other.
    pub fn add_files(&mut self, label: &str, checkpoint: &Checkpoint) -> Result<()> {
        let plain = Blueprint::new(checkpoint)?;
        let shape = |spec: &ModelSpec| (spec.architecture, spec.hidden_size, spec.layers.len());
        if shape(plain.spec()) != shape(&self.outline.spec) {
            return Err(Error::Invalid(format!(
                "{label} is another model than the first; ask about it by its own name"
            )));
        }
        let is_free =
            |name: &&str| !self.formats.iter().any(|own| own.basis == Basis::File && own.name == *name);
        let name = names::format_of(label).filter(is_free).unwrap_or(label);
        let beside = DraftFiles::beside(checkpoint)
            .into_iter()
            .map(|path| DraftFiles::open(&path, checkpoint, plain.spec()));
        let mut drafters = Vec::from_iter(
            DraftFiles::within(checkpoint, plain.spec()).transpose().into_iter().chain(beside).flatten(),
        );
        drafters.retain(|files| plain.with_drafters(std::slice::from_ref(files)).is_ok());
        let (tower, text) =
            (TowerFiles::find(checkpoint, plain.spec()).ok().flatten(), plain.with_drafters(&drafters)?);
        let seeing = tower.as_ref().and_then(|tower| text.with_tower(tower).ok());
        let whole = seeing.as_ref().unwrap_or(&text);

        let others = drafters
            .iter()
            .flat_map(|files| [files.checkpoint(), files.projection()])
            .chain([tower.as_ref().and_then(TowerFiles::checkpoint)]);
        let mmproj = tower.as_ref().and_then(TowerFiles::checkpoint).filter(|own| own.gguf().is_some());
        let is_routed = |name: &str| {
            let layer = name.split('.').find_map(|word| word.parse::<usize>().ok());
            (name.contains("_exps.") || name.contains(".experts."))
                && !name.contains("mtp.")
                && layer < Some(plain.spec().layers.len())
        };
        let routed = checkpoint.tensors().iter().filter(|tensor| is_routed(&tensor.name));
        let weights = Weights {
            name: name.to_owned(),
            basis: Basis::File,
            spec: whole.spec().clone(),
            tensors: whole.bytes(),
            download_bytes: others.flatten().chain([checkpoint]).map(|own| bytes_of(own.files())).sum(),
            mmproj_bytes: mmproj.map_or(0, |tower| bytes_of(tower.files())),
            routed_bytes: routed.map(|tensor| tensor.data.len()).sum::<usize>().min(whole.bytes().resident),
            is_trellis: checkpoint.is_pack(),
            is_original: checkpoint.gguf().is_none() && !checkpoint.is_pack(),
        };
        // A file stands in for the rebuilt format of its name.
        self.formats.retain(|own| own.basis == Basis::File || !own.name.eq_ignore_ascii_case(name));
        self.formats.insert(self.formats.partition_point(|own| own.basis == Basis::File), weights);
        Ok(())
    }

    /// The same without its vision tower, or without its drafters.
    pub fn without(mut self, tower: bool, drafters: bool) -> Self {
        for Weights { spec, tensors, download_bytes, mmproj_bytes, .. } in &mut self.formats {
            if tower {
                (spec.tower, tensors.tower) = (None, 0);
                *download_bytes -= std::mem::take(mmproj_bytes);
            }
            if drafters {
                (spec.drafters, tensors.drafting) = (Vec::new(), 0);
            }
        }
        self
    }

    /// The format with this name, or else its first real files.
    pub fn format(&self, name: Option<&str>) -> Result<&Weights> {
        let files = self.formats.first().filter(|own| own.basis == Basis::File);
        let unnamed =
            || Error::Invalid(format!("say which format of {0} is meant, as in {0}:Q4_K_M", self.name));
        let Some(name) = name else { return files.ok_or_else(unnamed) };
        names::find("format", name, &self.formats, |weights| {
            let others = match &weights.name[..] {
                "FP16" => vec!["F16".to_owned(), "BF16".to_owned()],
                "MXFP4" => vec!["MXFP4_MOE".to_owned()],
                // Packs are published under their bitrate, often with the twentieth that `--hq` adds.
                name => match name.strip_prefix("EXL3-").and_then(|bits| bits.parse::<f64>().ok()) {
                    Some(bits) => vec![
                        format!("EXL3-{bits:.1}"),
                        format!("EXL3-{:.2}", bits + 0.05),
                        format!("{bits:.1}bpw"),
                        format!("{:.2}bpw", bits + 0.05),
                    ],
                    None => Vec::new(),
                },
            };
            [vec![weights.name.clone()], others].concat()
        })
    }

    /// The language model's matrices and vectors, less an embedding table that is only looked up.
    pub(crate) fn resident(&self) -> impl Iterator<Item = &Listed> {
        self.outline
            .weights
            .iter()
            .filter(|own| own.part == Part::Language && own.usage != Some(Usage::Lookup))
    }

    pub(crate) fn bits_per_weight(&self, weights: &Weights) -> f64 {
        8.0 * weights.tensors.resident as f64 / self.resident().map(Listed::parameters).sum::<usize>() as f64
    }

    /// Orders formats by their likely fidelity. None is better than the original.
    pub(crate) fn merit(&self, weights: &Weights) -> f64 {
        let bits = self.bits_per_weight(weights) + if weights.is_trellis { TRELLIS_BITS } else { 0.0 };
        let bits = if weights.name == "FP8" { FP8_BITS } else { bits };
        if weights.is_original { 100.0 + f64::from(weights.basis == Basis::File) } else { bits }
    }
}

pub(crate) fn rebuild(
    Outline { spec, weights, ngram_rows }: &Outline,
    name: String,
    recipe: Recipe,
) -> Weights {
    let ngram_table =
        spec.ngrams.as_ref().map_or(0, |ngrams| ngram_rows * recipe.ngram_row_bytes(ngrams.head_width));
    let (mut tensors, mut routed_bytes) = (TensorBytes { ngram_table, ..TensorBytes::default() }, 0);
    for weight in weights {
        let bytes = recipe.bytes(weight, spec);
        *match weight.part {
            _ if weight.usage == Some(Usage::Lookup) => &mut tensors.embedding,
            Part::Language => &mut tensors.resident,
            Part::Tower => &mut tensors.tower,
            Part::Heads => &mut tensors.drafting,
        } += bytes;
        routed_bytes += if weight.part == Part::Language && is_routed(weight) { bytes } else { 0 };
    }
    let download_bytes =
        tensors.resident + tensors.embedding + ngram_table + tensors.tower + tensors.drafting;
    let is_trellis = matches!(recipe, Recipe::Exl3(_));
    Weights {
        name,
        basis: Basis::Rebuilt,
        spec: spec.clone(),
        tensors,
        download_bytes,
        mmproj_bytes: if matches!(recipe, Recipe::Gguf { .. }) { tensors.tower } else { 0 },
        routed_bytes,
        is_trellis,
        is_original: false,
    }
}
