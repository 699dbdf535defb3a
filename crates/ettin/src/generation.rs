//! The options that shape replies, and loading a model for text.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use ettin_chat::{Chat, EFFORTS, Reasoning};
use ettin_engine::{Engine, Sampling};
use ettin_server::{Defaults, Generator};
use serde_json::{Map, Value};

use crate::args::{EngineArgs, limit};
use crate::load::Serving;
use crate::sampling::SamplingArgs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Switch {
    #[value(aliases = ["true", "1"])]
    On,
    #[value(aliases = ["false", "0"])]
    Off,
    Auto,
}

/// llama.cpp's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum ReasoningFormat {
    /// Apart from the reply
    #[value(aliases = ["deepseek", "deepseek-legacy"])]
    Auto,
    /// In the reply, with its tags
    None,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Replies")]
pub struct ReplyArgs {
    /// The most tokens in a reply; -1 is no limit
    #[arg(short = 'n', long, alias = "predict", value_name = "N", default_value = "-1")]
    #[arg(allow_negative_numbers = true, value_parser = limit)]
    pub n_predict: usize,
    /// Whether the model thinks before it answers; auto leaves that to its template
    #[arg(long, value_name = "WHEN", ignore_case = true, default_value = "auto")]
    reasoning: Switch,
    /// How hard it thinks; the template gets the nearest level that it knows
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = PossibleValuesParser::new(EFFORTS))]
    reasoning_effort: Option<String>,
    /// The most tokens of reasoning; -1 is no limit
    #[arg(long, value_name = "N", default_value = "-1", allow_negative_numbers = true, value_parser = limit)]
    reasoning_budget: usize,
    /// Where reasoning goes
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "auto")]
    reasoning_format: ReasoningFormat,
    /// A Jinja template to use in place of the model's
    #[arg(long, value_name = "PATH")]
    pub chat_template_file: Option<PathBuf>,
    /// Variables for the template, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    chat_template_kwargs: Option<Map<String, Value>>,
    #[command(flatten)]
    sampling: SamplingArgs,
}

/// What a user chooses for every reply.
#[derive(Clone, Default)]
pub struct Replies {
    pub defaults: Defaults,
    pub template: Option<String>,
}

impl ReplyArgs {
    /// Checks them and reads the template, so call it before anything slow.
    pub fn read(&self) -> Result<Replies> {
        let reasoning = Reasoning {
            is_on: (self.reasoning != Switch::Auto).then_some(self.reasoning == Switch::On),
            effort: self.reasoning_effort.as_deref().map(str::to_lowercase),
            budget: Some(self.reasoning_budget).filter(|&budget| budget != usize::MAX),
            stays_in_content: self.reasoning_format == ReasoningFormat::None,
        };
        let defaults = Defaults {
            sampling: self.sampling.options()?,
            reasoning,
            variables: self.chat_template_kwargs.clone().unwrap_or_default(),
            max_tokens: Some(self.n_predict),
        };
        let template = self.chat_template_file.as_deref().map(crate::files::read_text).transpose()?;
        Ok(Replies { defaults, template })
    }
}

impl EngineArgs {
    /// Loads the model with its tokenizer and template. `check` sees those before the weights are read.
    pub fn generator(
        &self,
        replies: &Replies,
        serving: Serving,
        check: impl FnOnce(&Chat) -> Result<()>,
    ) -> Result<(Generator, Engine)> {
        let (engine, (chat, sampling)) = self.engine(serving, |checkpoint| {
            let (sampling, mut chat) = (Sampling::of_model(checkpoint)?, Chat::load(checkpoint)?);
            if let Some(source) = &replies.template {
                chat = chat.with_template(source);
                chat.check_template().context("--chat-template-file")?;
            }
            check(&chat)?;
            Ok((chat, sampling))
        })?;
        Ok((Generator::new(chat, engine.limits(), sampling, replies.defaults.clone())?, engine))
    }
}
