//! What a model's files say about its template and its special tokens.

use std::path::{Path, PathBuf};

use ettin_formats::Checkpoint;
use ettin_formats::gguf::Metadata;
use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Result, Tokenizer};

/// Added tokens that end a reply wherever they exist. Many models declare only one of theirs.
pub(crate) const END_OF_TURN: [&str; 10] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end_of_text|>",
    "<|end|>",
    "<end_of_turn>",
    "</s>",
    "<｜end▁of▁sentence｜>",
];

/// The tokens that a template can name, and their keys in a GGUF.
const NAMED_TOKENS: [(&str, &str); 4] =
    [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")];

pub(crate) struct Settings {
    pub tokenizer: Tokenizer,
    pub template: Option<String>,
    pub named_tokens: Vec<(&'static str, String)>,
    /// The token that a text starts with.
    pub text_bos: Option<u32>,
    /// The token that a conversation starts with, even if the template does not write it.
    pub chat_bos: Option<u32>,
    pub declared_ends: Vec<u32>,
}

impl Settings {
    pub fn of_gguf(metadata: &Metadata) -> Result<Self> {
        let (tokenizer, adds_bos) = Tokenizer::from_gguf(metadata)?;
        let sentence_piece = metadata.string("tokenizer.ggml.model")? == Some("llama");
        let id = |name: &str| {
            let usual = ["unknown", "bos", "eos"].iter().position(|usual| sentence_piece && *usual == name);
            let id = metadata.get(&format!("tokenizer.ggml.{name}_token_id"));
            let id = id.map_or(usual.map(|id| id as i128), |id| id.as_integer());
            // Converters write an id outside the vocabulary to mean that there is none.
            u32::try_from(id?).ok().filter(|&id| (id as usize) < tokenizer.vocab_size())
        };
        let named = |(name, key)| Some((name, tokenizer.spelling(id(key)?)?));
        let bos = id("bos").filter(|_| adds_bos);
        Ok(Self {
            template: metadata.string("tokenizer.chat_template")?.map(str::to_owned),
            named_tokens: NAMED_TOKENS.into_iter().filter_map(named).collect(),
            text_bos: bos,
            // llama.cpp adds it, so publishers take it out of their GGUFs' templates.
            chat_bos: bos,
            declared_ends: ["eos", "eot", "eom"].into_iter().filter_map(id).collect(),
            tokenizer,
        })
    }

    pub fn of_folder(checkpoint: &Checkpoint, folder: &Path) -> Result<Self> {
        let file = |name| JsonFile::read(checkpoint, folder, name);
        let config = file("tokenizer_config.json")?;
        let path = folder.join("tokenizer.json");
        let text = checkpoint.text("tokenizer.json")?;
        let text =
            text.ok_or_else(|| Error::file(&path, "is missing; copy it from the model's repository"))?;
        let more_added = config.get("added_tokens_decoder", "a map from ids to tokens")?;
        let (tokenizer, opening) = Tokenizer::from_json(&path, text, more_added.unwrap_or_default())?;

        let older_names = file("special_tokens_map.json")?;
        let mut named_tokens = Vec::new();
        for (name, _) in NAMED_TOKENS {
            if let Some(Token::Plain(content) | Token::Detailed { content }) =
                config.get(name, "a token")?.or(older_names.get(name, "a token")?)
            {
                named_tokens.push((name, content));
            }
        }
        let id = |name| tokenizer.id_of(&named_tokens.iter().find(|(other, _)| *other == name)?.1);
        let text_bos = match config.get("add_bos_token", "true or false")? {
            Some(true) => opening.or(id("bos_token")),
            Some(false) => None,
            None => opening,
        };

        let mut declared_ends = Vec::from_iter(id("eos_token"));
        for file in [file("generation_config.json")?, file("config.json")?] {
            declared_ends.extend(file.end_tokens()?);
        }
        let template = match checkpoint.text("chat_template.jinja")? {
            Some(template) => Some(template),
            None => config.template()?.or(file("chat_template.json")?.template()?),
        };
        Ok(Self { tokenizer, template, named_tokens, text_bos, chat_bos: None, declared_ends })
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Token {
    Plain(String),
    Detailed { content: String },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMany<One, Many> {
    One(One),
    Many(Vec<Many>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

/// A file that may be absent, in which case so are its keys.
struct JsonFile {
    path: PathBuf,
    value: Value,
}

impl JsonFile {
    fn read(checkpoint: &Checkpoint, folder: &Path, name: &str) -> Result<Self> {
        Ok(Self { path: folder.join(name), value: checkpoint.json(name)?.unwrap_or_default() })
    }

    /// The value at a dotted `key`.
    fn get<'a, T: Deserialize<'a>>(&'a self, key: &str, expected: &str) -> Result<Option<T>> {
        let value = key.split('.').fold(&self.value, |value, name| &value[name]);
        Option::deserialize(value).map_err(|_| Error::file(&self.path, format!("{key} must be {expected}")))
    }

    fn end_tokens(&self) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for key in ["eos_token_id", "text_config.eos_token_id"] {
            match self.get::<OneOrMany<i64, i64>>(key, "a token id or a list of them")? {
                Some(OneOrMany::One(id)) => ids.push(id),
                Some(OneOrMany::Many(more)) => ids.extend(more),
                None => {}
            }
        }
        Ok(ids.into_iter().filter_map(|id| id.try_into().ok()).collect())
    }

    fn template(&self) -> Result<Option<String>> {
        let templates =
            self.get::<OneOrMany<_, NamedTemplate>>("chat_template", "a string or named templates")?;
        Ok(templates.and_then(|templates| match templates {
            OneOrMany::One(template) => Some(template),
            OneOrMany::Many(named) => {
                named.into_iter().find(|one| one.name == "default").map(|one| one.template)
            }
        }))
    }
}
