//! From a checkpoint to a pack, in steps that a later run can take up.

use std::collections::BTreeSet;
use std::path::Path;

use ettin_formats::Checkpoint;
use ettin_formats::exl3::Codebook;
use ettin_model::{Blueprint, DraftFiles, ModelSpec};
use serde_json::json;

use crate::layout::{Layout, Section};
use crate::names::{Region, group};
use crate::passes::Probes;
use crate::rates::Allowance;
use crate::side_files::SideFiles;
use crate::survey::{Survey, digest};
use crate::work::Work;
use crate::{Calibration, Error, Host, Rate, Recipe, Result, Summary, pack, sensitivity, shards};

/// The release of ExLlamaV3 whose layout a pack has.
const LAYOUT_VERSION: &str = "1.6.5";

/// How large a pack may be.
#[derive(Clone, Copy, Debug)]
pub enum Budget {
    /// The average rate of the layers' matrices.
    Bits(f64),
    /// The size of all its files.
    Bytes(usize),
}

/// What a user chooses about a pack.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Needed unless the recipe covers every layer.
    pub budget: Option<Budget>,
    /// It overrides the budget's choices and the rates below.
    pub recipe: Recipe,
    /// Of the output head.
    pub head_rate: Rate,
    /// Of the token embeddings.
    pub embed_rate: Rate,
    /// Of the blocks for multi-token prediction.
    pub drafter_rate: Rate,
    /// Of the n-gram table.
    pub ngram_rate: Rate,
    /// Of the linear layers.
    pub codebook: Codebook,
    /// A shard passes it only to hold one whole layer.
    pub shard_bytes: usize,
}

/// A checkpoint that can be quantized as asked.
pub struct Quantizer<'a> {
    checkpoint: &'a Checkpoint,
    settings: Settings,
    layout: Layout,
    spec: ModelSpec,
    side_files: SideFiles,
}

impl<'a> Quantizer<'a> {
    /// Finds whatever is wrong with the model's tensors or the settings, and reads no weights.
    pub fn new(checkpoint: &'a Checkpoint, settings: Settings) -> Result<Self> {
        if checkpoint.gguf().is_some() || checkpoint.is_pack() {
            let kind = if checkpoint.is_pack() { "an EXL3 pack already" } else { "a GGUF" };
            let cause = format_args!("is {kind}; quantize the publisher's safetensors checkpoint instead");
            return Err(Error::at(checkpoint.path(), cause));
        }
        let blueprint = Blueprint::new(checkpoint)?;
        let spec = blueprint.spec();
        blueprint.with_drafters(DraftFiles::within(checkpoint, spec)?.as_slice())?;
        let (layout, side_files) = (Layout::new(checkpoint, spec)?, SideFiles::of(checkpoint)?);
        Allowance::new(&layout, &settings, side_files.bytes)?;
        Ok(Self { checkpoint, settings, layout, spec: spec.clone(), side_files })
    }

    /// The most inputs of a calibrated matrix.
    pub fn widest_input(&self) -> usize {
        let calibrated = self.layout.matrices().filter(|(region, _)| matches!(region, Region::Layer(_)));
        calibrated.map(|(_, weights)| weights.cols).max().unwrap_or(0)
    }

    /// About the most memory that calibrating on so many `tokens` takes.
    pub fn memory_bytes(&self, tokens: usize) -> usize {
        /// Copies of a matrix, and of its inputs' moments, while it is coded.
        const COPIES: usize = 5;
        let groups: BTreeSet<_> = self.layout.matrices().map(|(_, own)| group(&own.name)).collect();
        let rows = 2 * tokens + (groups.len() + self.layout.layers()) * Probes::TOKENS;
        let block = |section: &Section| {
            let sizes = || section.matrices.iter().map(|own| (own.rows * own.cols, own.cols * own.cols));
            let largest = sizes().map(|(weights, moments)| weights + moments).max().unwrap_or(0);
            2 * sizes().map(|(weights, _)| weights).sum::<usize>() + COPIES * largest * size_of::<f32>()
        };
        let residual_width = self.spec.hidden_size * self.spec.residual.streams();
        let expert_inputs = if self.spec.has_experts() { 2 * tokens * self.spec.hidden_size } else { 0 };
        (rows * residual_width + expert_inputs) * size_of::<f32>()
            + self.layout.sections.values().map(block).max().unwrap_or(0)
    }

    /// Writes the pack as the new folder `out`. `survey` is a file that keeps the measurements for other runs.
    pub fn write(
        &self,
        out: &Path,
        calibration: &dyn Calibration,
        survey: Option<&Path>,
        host: &dyn Host,
    ) -> Result<Summary> {
        let Self { checkpoint, settings, layout, .. } = self;
        let subject = digest(checkpoint, &calibration.identity())?;
        if let Some(path) = survey
            && Survey::read(path, &subject, self.spec.vocab_size)?.is_none()
        {
            Survey::check_writable(path)?;
        }
        self.side_files.report(host);
        let work =
            Work::open(out, &format!("quantize {} {subject} {settings:?}", env!("CARGO_PKG_VERSION")))?;
        let allowance = Allowance::new(layout, settings, self.side_files.bytes)?;
        let path = survey.map_or_else(|| work.path(&format!("{subject}.json")), Path::to_owned);
        let mut survey = match Survey::read(&path, &subject, self.spec.vocab_size)? {
            Some(survey) => survey,
            None => {
                let survey = Survey::new(&subject, calibration.texts()?);
                survey.write(&path)?;
                survey
            }
        };
        if !allowance.open_groups().all(|group| survey.sensitivities.contains_key(group)) {
            survey.sensitivities = sensitivity::measure(checkpoint, layout, &survey.texts, host)?;
            survey.write(&path)?;
        }
        // The source's folder may have gained a file since, which would change the budget.
        let (rates, side_files) =
            work.decided(|| (allowance.spend(&survey.sensitivities), self.side_files.clone()))?;
        shards::write(checkpoint, layout, settings, (&rates, &survey.texts), &work, host)?;

        let mut described = json!({
            "quant_method": "exl3",
            "version": LAYOUT_VERSION,
            "bits": null,
            "head_bits": null,
            "calibration": {"rows": survey.texts.len(), "cols": survey.texts[0].len()},
            "out_scales": "always",
            "codebook": settings.codebook.name(),
            "quantized_by": concat!("ettin ", env!("CARGO_PKG_VERSION")),
        });
        if let Some(original) = checkpoint.json("config.json")?.unwrap_or_default().get("quantization_config")
        {
            described["original_quantization_config"] = original.clone();
        }
        let summary = pack::finish(work, checkpoint, &side_files, described, layout.layers())?;
        if matches!(settings.budget, Some(Budget::Bytes(bytes)) if summary.bytes > bytes) {
            host.note("warning: the pack is over --size, since a file that it copies grew during the run");
        }
        Ok(summary)
    }
}
