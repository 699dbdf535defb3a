//! Tokenizers and templates, loaded from files as a model's are.

mod files;
mod fixtures;
mod llama_cpp;
mod templates;
mod transformers;
mod typed_markup;
