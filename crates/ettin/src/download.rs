//! Downloads, which report where everything else does.

use std::path::PathBuf;

use ettin_hub::{Error, Request, Settings};

use crate::report;

/// The place of a model from Hugging Face, after fetching what the cache lacks.
pub fn resolve(request: &Request) -> Result<PathBuf, Error> {
    let mut settings = Settings::from_env()?;
    settings.bar &= report::uses_stderr();
    ettin_hub::resolve(request, &settings, &|line| report::note(line))
}
