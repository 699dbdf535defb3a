//! The calibration tokens and the sensitivities measured on them, as a file that later runs can reuse.

use std::fs;
use std::io::Write;
use std::path::Path;

use ettin_formats::{Bytes, Checkpoint};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::sensitivity::Sensitivities;
use crate::{Error, Result};

const VERSION: u32 = 1;
/// Far above the 16,777,216 tokens that a calibration may have.
const MAX_BYTES: usize = 256 << 20;

#[derive(Deserialize, Serialize)]
pub struct Survey {
    ettin_survey: u32,
    /// The digest of the model and of the choice of text.
    subject: String,
    pub sensitivities: Sensitivities,
    pub texts: Vec<Vec<u32>>,
}

impl Survey {
    pub fn new(subject: &str, texts: Vec<Vec<u32>>) -> Self {
        Self {
            ettin_survey: VERSION,
            subject: subject.to_owned(),
            sensitivities: Sensitivities::new(),
            texts,
        }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path, subject: &str, vocab_size: usize) -> Result<Option<Self>> {
        if !path.try_exists().map_err(Error::reading(path))? {
            return Ok(None);
        }
        let refused = |cause| Error::at(path, format_args!("{cause}; give --survey another name"));
        let bytes = Some(Bytes::map(path)?).filter(|bytes| bytes.len() <= MAX_BYTES);
        let survey = bytes.and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let survey = survey.filter(|own| own.ettin_survey == VERSION);
        let survey = survey.ok_or_else(|| refused("is not a survey that this version of ettin reads"))?;
        if survey.subject != subject {
            return Err(refused("is of another model or calibration text"));
        }
        let is_text =
            |text: &Vec<u32>| !text.is_empty() && text.iter().all(|&token| (token as usize) < vocab_size);
        let is_whole = !survey.texts.is_empty() && survey.texts.iter().all(is_text);
        if is_whole { Ok(Some(survey)) } else { Err(refused("is damaged")) }
    }

    /// Before the work that it would keep.
    pub fn check_writable(path: &Path) -> Result<()> {
        let unfinished = path.with_added_extension("partial");
        fs::File::create(&unfinished).and_then(|_| fs::remove_file(unfinished)).map_err(Error::writing(path))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let unfinished = path.with_added_extension("partial");
        let written = fs::File::create(&unfinished).and_then(|mut file| {
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all()
        });
        written.and_then(|()| fs::rename(unfinished, path)).map_err(Error::writing(path))
    }
}

/// Tells a model, and `more`, from others: by its config, its tensors' names and a sample of their bytes.
pub fn digest(checkpoint: &Checkpoint, more: &[u8]) -> Result<String> {
    const SAMPLES: usize = 2048;
    let (mut context, tensors) = (Context::new(&SHA256), checkpoint.tensors());
    context.update(checkpoint.json("config.json")?.unwrap_or_default().to_string().as_bytes());
    tensors.iter().for_each(|tensor| context.update(tensor.name.as_bytes()));
    for tensor in tensors.iter().step_by(tensors.len().div_ceil(SAMPLES)) {
        let sample = 0..tensor.data.len().min(1024);
        context.update(&tensor.data[sample.clone()]);
        tensor.data.release(sample);
    }
    context.update(more);
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
