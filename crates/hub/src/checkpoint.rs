//! Which files a Transformers checkpoint or an EXL3 pack needs.

use crate::listing::file_name;

const WEIGHT_EXTENSIONS: [&str; 3] = ["safetensors", "st", "pt"];
const TEXT_EXTENSIONS: [&str; 7] = ["json", "jinja", "txt", "model", "tiktoken", "yaml", "yml"];
/// Copies for other runtimes, and the records of training.
const SKIPPED_FOLDERS: [&str; 8] =
    ["onnx", "openvino", "coreml", "metal", "original", "runs", "logs", "wandb"];
const SKIPPED_FOLDER_PREFIXES: [&str; 3] = [".", "checkpoint-", "global_step"];
const SKIPPED_NAME_PREFIXES: [&str; 9] = [
    ".",
    "pytorch_model",
    "consolidated",
    "model.pt",
    "optimizer",
    "scheduler.pt",
    "scaler.pt",
    "rng_state",
    "trainer_state",
];
const SKIPPED_NAME_SUFFIXES: [&str; 2] = ["_states.pt", "_results.json"];
/// A model that is published with one of these behaves differently without it.
const ESSENTIAL_TEXTS: [&str; 6] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
];

pub fn is_root_weights(path: &str) -> bool {
    path.ends_with(".safetensors") && !path.contains('/') && !path.starts_with('.')
}

/// Whether to download `path`. The index has no say, because packs hold files that it omits.
pub fn is_wanted(path: &str) -> bool {
    let name = file_name(path);
    let skipped_folder = |folder: &str| {
        SKIPPED_FOLDERS.contains(&folder)
            || SKIPPED_FOLDER_PREFIXES.iter().any(|start| folder.starts_with(start))
    };
    let skipped = path.rsplit('/').skip(1).any(skipped_folder)
        || SKIPPED_NAME_PREFIXES.iter().any(|start| name.starts_with(start))
        || SKIPPED_NAME_SUFFIXES.iter().any(|end| name.ends_with(end));
    let useful = has_extension(name, &WEIGHT_EXTENSIONS) || has_extension(name, &TEXT_EXTENSIONS);
    is_root_weights(path) || (useful && !skipped)
}

/// Whether a cached copy without `path` is incomplete. Other clients leave out other texts.
pub fn is_essential(path: &str) -> bool {
    is_wanted(path) && (has_extension(path, &WEIGHT_EXTENSIONS) || ESSENTIAL_TEXTS.contains(&file_name(path)))
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
}
