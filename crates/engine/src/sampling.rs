//! How tokens are chosen, and a model's own defaults.

use ettin_formats::Checkpoint;
use ettin_model::Settings;

use crate::{Error, Result};

/// How each token is chosen. The steps run in transformers' order: penalties, temperature, top-k,
/// top-p, min-p.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// Divides the logits. 0 takes the likeliest token.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens that hold this share of the probability. 1 keeps all.
    pub top_p: f32,
    /// Keeps tokens at least this likely, relative to the likeliest. 0 keeps all.
    pub min_p: f32,
    /// Divides a positive logit, or multiplies a negative one, of each recent token. 1 is off.
    pub repeat_penalty: f32,
    /// How many tokens of the prompt and reply count as recent.
    pub repeat_last_n: usize,
    /// Subtracted from the logit of each token that is in the reply.
    pub presence_penalty: f32,
    /// Subtracted once for each time that it is in the reply.
    pub frequency_penalty: f32,
    /// Makes the reply repeatable. `None` draws a fresh seed for each request.
    pub seed: Option<u64>,
}

/// llama.cpp's defaults.
impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            repeat_penalty: 1.0,
            repeat_last_n: 64,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            seed: None,
        }
    }
}

impl Sampling {
    /// Checks that every value is in range.
    pub fn validate(&self) -> Result<()> {
        for (field, value, min, max) in [
            ("temperature", self.temperature, 0.0, 100.0),
            ("top_p", self.top_p, 0.0, 1.0),
            ("min_p", self.min_p, 0.0, 1.0),
            ("repeat_penalty", self.repeat_penalty, 0.01, 100.0),
            ("presence_penalty", self.presence_penalty, -2.0, 2.0),
            ("frequency_penalty", self.frequency_penalty, -2.0, 2.0),
        ] {
            if !(min..=max).contains(&value) {
                return Err(Error::Sampling { field, value, min, max });
            }
        }
        Ok(())
    }

    /// The values in a GGUF's `general.sampling` keys or a folder's `generation_config.json`, and
    /// llama.cpp's for those that the model leaves out.
    pub fn of_model(checkpoint: &Checkpoint) -> Result<Self> {
        let mut sampling = Self::default();
        let settings = match Settings::of_gguf(checkpoint) {
            Some(metadata) => {
                let settings = metadata.section("general.sampling")?;
                sampling.read(&settings, "temp", "penalty_repeat")?;
                if let Some(count) = settings.get::<i64>("penalty_last_n")? {
                    sampling.repeat_last_n = usize::try_from(count).unwrap_or(usize::MAX);
                }
                settings
            }
            None => {
                let Some(settings) = Settings::of_json(checkpoint, "generation_config.json")? else {
                    return Ok(sampling);
                };
                sampling.read(&settings, "temperature", "repetition_penalty")?;
                if sampling.repeat_penalty != 1.0 {
                    // The value was tuned for transformers, which looks at the whole sequence.
                    sampling.repeat_last_n = usize::MAX;
                }
                // MiMo's file gives its recommended sampling beside a stray `false`.
                let cuts_tail = settings.get::<f32>("top_p")?.is_some_and(|top_p| top_p < 1.0);
                if settings.get("do_sample")? == Some(false) && !cuts_tail {
                    sampling.temperature = 0.0;
                }
                settings
            }
        };
        sampling.validate().map_err(|error| settings.error(error))?;
        Ok(sampling)
    }

    fn read(&mut self, settings: &Settings, temperature_key: &str, repeat_key: &str) -> Result<()> {
        for (field, key) in [
            (&mut self.temperature, temperature_key),
            (&mut self.top_p, "top_p"),
            (&mut self.min_p, "min_p"),
            (&mut self.repeat_penalty, repeat_key),
            (&mut self.presence_penalty, "presence_penalty"),
            (&mut self.frequency_penalty, "frequency_penalty"),
        ] {
            *field = settings.get(key)?.unwrap_or(*field);
        }
        if let Some(top_k) = settings.get::<i64>("top_k")? {
            self.top_k = usize::try_from(top_k).unwrap_or(0);
        }
        Ok(())
    }
}
