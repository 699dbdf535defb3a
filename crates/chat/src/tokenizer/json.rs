//! Reads `tokenizer.json`. The `tokenizers` crate's own reader buffers the vocabulary several times
//! over, so it is given only the small parts.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper};

use super::pieces::Alphabet;
use super::{AddedToken, Parts, Tokenizer};
use crate::{Error, Result};

#[derive(Deserialize)]
struct File<'a> {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    #[serde(default)]
    post_processor: Value,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    vocab: &'a RawValue,
    #[serde(default)]
    merges: Vec<Merge>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge must be two tokens")]
enum Merge {
    Pair(String, String),
    Joined(String),
}

impl Tokenizer {
    /// The tokenizer, and the token that the file puts before every text. `more_added` is the
    /// `added_tokens_decoder` of `tokenizer_config.json`, which may know tokens that this file does not.
    pub(crate) fn from_json(
        path: &Path,
        text: String,
        more_added: BTreeMap<u32, AddedToken>,
    ) -> Result<(Self, Option<u32>)> {
        let (mut parts, post_processor) = parse(path, &text)?;
        drop(text);
        let known: HashSet<u32> = parts.added.iter().map(|token| token.id).collect();
        let more_added = more_added.into_iter().filter(|(id, _)| !known.contains(id));
        parts.added.extend(more_added.map(|(id, token)| AddedToken { id, ..token }));

        let tokenizer = Self::build(path, parts)?;
        let opening =
            step(&post_processor, "TemplateProcessing").map(|step| &step["single"][0]["SpecialToken"]);
        let opening = opening.and_then(|token| tokenizer.id_of(token["id"].as_str()?));
        Ok((tokenizer, opening))
    }
}

fn parse(path: &Path, text: &str) -> Result<(Parts, Value)> {
    let invalid = |cause: serde_json::Error| {
        Error::file(path, format!("is not a valid tokenizer: {cause}; download it again"))
    };
    let File { added_tokens, normalizer, pre_tokenizer, post_processor, model } =
        serde_json::from_str(text).map_err(invalid)?;
    if let Some(kind) = model.kind.filter(|kind| kind != "BPE") {
        return Err(Error::file(path, format!("the tokenizer model {kind:?} is not supported; only BPE is")));
    }
    if [model.continuing_subword_prefix, model.end_of_word_suffix]
        .iter()
        .flatten()
        .any(|affix| !affix.is_empty())
    {
        return Err(Error::file(path, "continuing_subword_prefix and end_of_word_suffix are not supported"));
    }
    let vocab: Vocab = serde_json::from_str(model.vocab.get()).map_err(invalid)?;
    let pair = |merge| match merge {
        Merge::Pair(left, right) => Ok((left, right)),
        Merge::Joined(both) => match both.split_once(' ') {
            Some((left, right)) => Ok((left.to_owned(), right.to_owned())),
            None => Err(Error::file(path, format!("the merge {both:?} is not a pair; download it again"))),
        },
    };
    let merges: Merges = model.merges.into_iter().map(pair).collect::<Result<_>>()?;

    let mut options = BPE::builder()
        .fuse_unk(model.fuse_unk.unwrap_or(false))
        .byte_fallback(model.byte_fallback.unwrap_or(false))
        .ignore_merges(model.ignore_merges.unwrap_or(false));
    if let Some(token) = model.unk_token {
        options = options.unk_token(token);
    }
    let byte_level = step(&serde_json::to_value(&pre_tokenizer).map_err(invalid)?, "ByteLevel").is_some();
    let alphabet = if byte_level { Alphabet::Bytes } else { Alphabet::SentencePiece };
    let parts = Parts { normalizer, pre_tokenizer, alphabet, vocab, merges, options, added: added_tokens };
    Ok((parts, post_processor))
}

/// The step of this type in a stage, which may be a sequence of them.
fn step<'a>(stage: &'a Value, kind: &str) -> Option<&'a Value> {
    if stage["type"] == kind {
        return Some(stage);
    }
    let steps = stage["pretokenizers"].as_array().or(stage["processors"].as_array())?;
    steps.iter().find_map(|inner| step(inner, kind))
}
