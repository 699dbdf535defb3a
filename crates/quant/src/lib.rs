//! Makes and mixes EXL3 packs. Internal to ettin.
//!
//! A [`Quantizer`] lays a checkpoint out as ExLlamaV3 would, measures each matrix's sensitivity, spends a
//! budget on them and codes them a block at a time. A [`Splice`] puts a pack together from others.

mod algebra;
mod error;
mod kinship;
mod knapsack;
mod layout;
mod linear;
mod names;
mod pack;
mod passes;
mod quantizer;
mod rates;
mod recipe;
mod rings;
mod sections;
mod selector;
mod sensitivity;
mod shards;
mod side_files;
mod splice;
mod survey;
#[cfg(test)]
mod testing;
mod viterbi;
mod work;

use std::path::Path;

pub use error::{Error, Result};
pub use pack::Summary;
pub use quantizer::{Budget, Quantizer, Settings};
pub use recipe::{Rate, Recipe};
pub use selector::Selector;
pub use splice::Splice;

/// The program around a long job.
pub trait Host: Sync {
    /// A new device, for one block.
    fn device(&self) -> Result<Box<dyn ettin_ops::Device>>;

    /// Is told, often and from any thread, how far a stage has come.
    fn progress(&self, stage: &'static str, done: usize, total: usize);

    /// Shows a line to the user.
    fn note(&self, line: &str);
}

/// The text that a model is run on.
pub trait Calibration {
    /// Differs whenever the text would.
    fn identity(&self) -> Vec<u8>;

    /// At least one run of tokens of the model's vocabulary. Making them may take long.
    fn texts(&self) -> Result<Vec<Vec<u32>>>;
}

/// Sets the process's threads for the search and the products, and refuses an output that exists. Call it before
/// any long work.
pub fn prepare(threads: usize, out: &Path) -> Result<()> {
    // It fails only if they are set already.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    work::Work::check(out)
}
