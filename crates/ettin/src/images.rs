//! The options of image input, and the choice of a vision tower to load.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ettin_formats::Checkpoint;
use ettin_image::MAX_FILE_BYTES;
use ettin_model::{Blueprint, MAX_IMAGE_TOKENS, TowerFiles};

use crate::args::{ModelArgs, between};
use crate::{files, report};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Images")]
pub struct TowerArgs {
    /// The model's vision tower, as a GGUF or a folder; also spelled -mm [default: one that comes with it]
    #[arg(long, value_name = "PATH")]
    pub mmproj: Option<PathBuf>,
    /// Load no vision tower, and take only text
    #[arg(long, conflicts_with = "mmproj")]
    no_mmproj: bool,
    /// Scale smaller images up to about this many tokens [default: the model's]
    #[arg(long, value_name = "N", value_parser = between(1, MAX_IMAGE_TOKENS))]
    image_min_tokens: Option<usize>,
    /// Scale larger images down to this many tokens [default: the model's]
    #[arg(long, value_name = "N", value_parser = between(1, MAX_IMAGE_TOKENS))]
    image_max_tokens: Option<usize>,
}

/// A tower to load.
pub struct Tower {
    pub files: TowerFiles,
    /// Whether doing without it would be a surprise.
    pub is_needed: bool,
}

impl TowerArgs {
    /// The tower of the model in `checkpoint`, checked against it. Unless it is named or `has_images`, one
    /// that cannot be used is left out with a warning.
    pub fn find(
        &self,
        checkpoint: &Checkpoint,
        blueprint: &Blueprint,
        model: &ModelArgs,
        has_images: bool,
    ) -> Result<Option<Tower>> {
        let (least, most) = (self.image_min_tokens, self.image_max_tokens);
        ensure!(
            least.zip(most).is_none_or(|(least, most)| least <= most),
            "--image-min-tokens is above --image-max-tokens"
        );
        let is_needed = has_images || self.mmproj.is_some();
        let found = self.open(checkpoint, blueprint, model).and_then(|files| {
            let Some(files) = files.map(|files| files.with_tokens(least, most)) else { return Ok(None) };
            blueprint.with_tower(&files)?;
            Ok(Some(Tower { files, is_needed }))
        });
        match found {
            Ok(None) if has_images => Err(ettin_engine::Error::TextOnly.into()),
            Err(error) if !is_needed => {
                report::note(format_args!(
                    "warning: the vision tower is left out: {}",
                    report::causes(&error)
                ));
                Ok(None)
            }
            found => found,
        }
    }

    fn open(
        &self,
        checkpoint: &Checkpoint,
        blueprint: &Blueprint,
        model: &ModelArgs,
    ) -> Result<Option<TowerFiles>> {
        let (spec, mut path) = (blueprint.spec(), self.mmproj.clone());
        if self.no_mmproj {
            return Ok(None);
        }
        if path.is_none()
            && model.hf_repo.is_some()
            && checkpoint.gguf().is_some()
            && TowerFiles::kind_for(spec).is_some()
        {
            path = model.companion("mmproj")?;
        }
        Ok(path.map_or_else(
            || TowerFiles::find(checkpoint, spec),
            |path| TowerFiles::open(&path, checkpoint, spec).map(Some),
        )?)
    }
}

/// An image file's bytes, or one more than it may have.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    files::read_bytes(path, MAX_FILE_BYTES)
}
