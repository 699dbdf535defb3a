//! `ettin bench --synthetic`: a target model with random weights, and no download.

use anyhow::{Result, anyhow, ensure};
use ettin_formats::RandomFormat;
use ettin_model::{Blueprint, RandomWeights, TARGET_MODELS, TargetModel};

use crate::args::between;

#[derive(clap::Args)]
#[command(next_help_heading = "In place of a model")]
pub struct SyntheticArgs {
    /// A model with random weights: glm, mimo, qwen-dense, qwen-moe or flash-next
    #[arg(long, value_name = "NAME", group = "source", value_parser = target)]
    synthetic: Option<TargetModel>,
    /// Keep only its first layers [default: all]
    #[arg(long, value_name = "N", conflicts_with_all = OTHER_SOURCES, value_parser = between(1, 1024))]
    layers: Option<usize>,
    /// The format of its weights, such as exl3-4 or Q4_K [default: exl3-4, and exl3-2.5 for the experts of glm and mimo]
    #[arg(long, value_name = "FORMAT", conflicts_with_all = OTHER_SOURCES)]
    weights: Option<RandomFormat>,
    /// Another format for its routed experts
    #[arg(long, value_name = "FORMAT", conflicts_with_all = OTHER_SOURCES)]
    expert_weights: Option<RandomFormat>,
}

const OTHER_SOURCES: [&str; 3] = ["model", "hf_repo", "kernels"];

fn target(name: &str) -> Result<TargetModel, String> {
    let names = TARGET_MODELS.map(|model| format!("{} ({})", model.alias, model.name));
    TargetModel::named(name).ok_or_else(|| format!("give one of {}", names.join(", ")))
}

impl SyntheticArgs {
    /// Adds to a refusal for want of memory what a model without files can do about it.
    pub fn advise(&self, refusal: anyhow::Error) -> anyhow::Error {
        if self.synthetic.is_some() {
            anyhow!("{refusal}; --layers and --weights make it smaller")
        } else {
            refusal
        }
    }

    /// The model and its name, if one was asked for.
    pub fn blueprint(&self) -> Result<Option<(String, Blueprint<'static>)>> {
        let Some(target) = self.synthetic else { return Ok(None) };
        let mut spec = (target.spec)();
        let (all, layers) = (spec.layers.len(), self.layers.unwrap_or(spec.layers.len()));
        ensure!(layers <= all, "{} has only {all} layers; lower --layers", target.name);
        spec.layers.truncate(layers);
        spec.ngrams = spec.ngrams.filter(|ngrams| ngrams.layer < layers);

        // Near the packs that fill a 128 GB machine.
        let half_bits = if ["glm", "mimo"].contains(&target.alias) { 5 } else { 8 };
        let dense = self.weights.unwrap_or(RandomFormat::Exl3 { half_bits: 8 });
        let experts = self.expert_weights.or(self.weights).unwrap_or(RandomFormat::Exl3 { half_bits });
        let name = format!("synthetic {}, {layers} of {all} layers", target.name);
        Ok(Some((name, Blueprint::random(spec, RandomWeights { experts, dense })?)))
    }
}
