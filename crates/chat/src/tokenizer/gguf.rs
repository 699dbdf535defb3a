//! Builds the tokenizer that a GGUF's metadata describes, to give llama.cpp's ids.

use ettin_formats::gguf::{Metadata, Value};
use serde_json::json;
use tokenizers::models::bpe::{BPE, Merges, Vocab};

use super::pieces::Alphabet;
use super::{AddedToken, MAX_TOKENS, Parts, Tokenizer};
use crate::settings::END_OF_TURN;
use crate::{Error, Result};

const MAX_TOKEN_BYTES: usize = 4096;

// Values of `tokenizer.ggml.token_type`.
const NORMAL: i64 = 1;
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;
const UNUSED: i64 = 5;

const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN35_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// A GGUF only names its pre-tokenizer; this is what the name stands for.
struct Scheme {
    /// The usual name first.
    names: &'static [&'static str],
    /// Each pattern splits the pieces that the one before left.
    patterns: &'static [&'static str],
    /// A piece that is a token skips merging.
    whole_pieces: bool,
    /// Whether a text starts with BOS, when the file does not say.
    adds_bos: bool,
}

const SCHEMES: [Scheme; 6] = [
    Scheme { names: &["gpt-2", "phi-2"], patterns: &[GPT2_WORDS], whole_pieces: false, adds_bos: false },
    Scheme { names: &["smollm"], patterns: &[r"\p{N}", GPT2_WORDS], whole_pieces: false, adds_bos: false },
    Scheme {
        names: &["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0"],
        patterns: &[LLAMA3_WORDS],
        whole_pieces: true,
        adds_bos: true,
    },
    Scheme {
        names: &["qwen2", "deepseek-r1-qwen", "kormo", "megrez"],
        patterns: &[QWEN2_WORDS],
        whole_pieces: false,
        adds_bos: false,
    },
    Scheme { names: &["qwen35"], patterns: &[QWEN35_WORDS], whole_pieces: false, adds_bos: false },
    Scheme { names: &["glm4", "glm5"], patterns: &[LLAMA3_WORDS], whole_pieces: true, adds_bos: false },
];

impl Tokenizer {
    /// The tokenizer, and whether a text starts with BOS.
    pub(crate) fn from_gguf(metadata: &Metadata) -> Result<(Self, bool)> {
        let path = metadata.path();
        let scheme = match required(metadata, "tokenizer.ggml.model", Metadata::string)? {
            "llama" => None,
            "gpt2" => Some(scheme(metadata)?),
            other => {
                let cause =
                    format!("the tokenizer model {other:?} is not supported; \"gpt2\" and \"llama\" are");
                return Err(Error::file(path, cause));
            }
        };
        let vocabulary = Vocabulary::read(metadata)?;
        let parts = match scheme {
            Some(scheme) => byte_level(metadata, &vocabulary, scheme)?,
            None => sentence_piece(metadata, &vocabulary)?,
        };
        let adds_bos = metadata.bool("tokenizer.ggml.add_bos_token")?;
        Ok((Self::build(path, parts)?, adds_bos.unwrap_or(scheme.is_none_or(|scheme| scheme.adds_bos))))
    }
}

fn required<'a, T>(
    metadata: &'a Metadata,
    key: &str,
    get: impl FnOnce(&'a Metadata, &str) -> ettin_formats::Result<Option<T>>,
) -> Result<T> {
    let cause = || format!("{key} is missing; convert the model again with a current llama.cpp");
    get(metadata, key)?.ok_or_else(|| Error::file(metadata.path(), cause()))
}

fn corrupt(metadata: &Metadata, cause: &str) -> Error {
    Error::file(metadata.path(), format!("{cause}; the file is corrupt, so download it again"))
}

fn scheme(metadata: &Metadata) -> Result<&'static Scheme> {
    let name = required(metadata, "tokenizer.ggml.pre", Metadata::string)?;
    SCHEMES.iter().find(|scheme| scheme.names.contains(&name)).ok_or_else(|| {
        let known = SCHEMES.map(|scheme| scheme.names[0]).join(", ");
        Error::file(
            metadata.path(),
            format!("the pre-tokenizer {name:?} is not supported; these are: {known}"),
        )
    })
}

struct Vocabulary<'a> {
    spellings: Vec<&'a str>,
    types: Vec<i64>,
}

impl<'a> Vocabulary<'a> {
    fn read(metadata: &'a Metadata) -> Result<Self> {
        const TOKENS: &str = "tokenizer.ggml.tokens";
        if matches!(metadata.get(TOKENS), Some(Value::Array(tokens)) if tokens.len() > MAX_TOKENS) {
            return Err(corrupt(metadata, &format!("{TOKENS} has more than {MAX_TOKENS} entries")));
        }
        let spellings = required(metadata, TOKENS, Metadata::strings)?;
        if spellings.iter().any(|spelling| spelling.len() > MAX_TOKEN_BYTES) {
            return Err(corrupt(metadata, &format!("a token is longer than {MAX_TOKEN_BYTES} bytes")));
        }
        let mut types = metadata.ints("tokenizer.ggml.token_type")?.unwrap_or(vec![NORMAL; spellings.len()]);
        if types.len() != spellings.len() {
            return Err(corrupt(
                metadata,
                "tokenizer.ggml.token_type does not have one entry for each token",
            ));
        }
        // Some converters left these ordinary. `</s>` really is ordinary text in Qwen's vocabulary.
        for (spelling, kind) in spellings.iter().zip(&mut types) {
            if END_OF_TURN.contains(spelling) && (*spelling != "</s>" || *kind != NORMAL) {
                *kind = CONTROL;
            }
        }
        Ok(Self { spellings, types })
    }

    fn entries(&self) -> impl Iterator<Item = (u32, &'a str, i64)> {
        (0..).zip(&self.spellings).zip(&self.types).map(|((id, &spelling), &kind)| (id, spelling, kind))
    }

    fn parts(&self, alphabet: Alphabet) -> Parts {
        let mut vocab = Vocab::with_capacity(self.spellings.len());
        let mut added = Vec::new();
        for (id, spelling, kind) in self.entries().filter(|&(.., kind)| kind != UNUSED) {
            vocab.insert(spelling.to_owned(), id);
            if matches!(kind, UNKNOWN | CONTROL | USER_DEFINED) {
                let (content, special) = (spelling.to_owned(), kind != USER_DEFINED);
                added.push(AddedToken { id, content, special, ..AddedToken::default() });
            }
        }
        let (merges, options) = (Merges::new(), BPE::builder());
        Parts { normalizer: None, pre_tokenizer: None, alphabet, vocab, merges, options, added }
    }
}

fn byte_level(metadata: &Metadata, vocabulary: &Vocabulary, scheme: &Scheme) -> Result<Parts> {
    let mut parts = vocabulary.parts(Alphabet::Bytes);
    let merges = required(metadata, "tokenizer.ggml.merges", Metadata::strings)?;
    parts.merges.reserve_exact(merges.len());
    for merge in merges {
        let halves = merge.split_once(' ').map(|(left, right)| (left.to_owned(), right.to_owned()));
        parts
            .merges
            .push(halves.ok_or_else(|| corrupt(metadata, &format!("the merge {merge:?} is not a pair")))?);
    }
    let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let steps: Vec<_> = scheme.patterns.iter().map(split).chain([bytes]).collect();
    parts.pre_tokenizer = Some(component(json!({"type": "Sequence", "pretokenizers": steps})));
    parts.options = parts.options.ignore_merges(scheme.whole_pieces);
    Ok(parts)
}

fn sentence_piece(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Parts> {
    let scores = match metadata.get("tokenizer.ggml.scores") {
        Some(Value::Array(scores)) => scores.scalars(Value::as_f64),
        _ => None,
    };
    let scores = scores.filter(|scores| scores.len() == vocabulary.spellings.len());
    let scores =
        scores.ok_or_else(|| corrupt(metadata, "tokenizer.ggml.scores lacks a number for each token"))?;

    // SentencePiece joins any two neighbours that make a token, best score first and then leftmost. In
    // a run of tied tokens, such as spaces, the leftmost is the one that has already grown.
    let mut parts = vocabulary.parts(Alphabet::SentencePiece);
    let mut merges = Vec::new();
    for (id, spelling, _) in vocabulary.entries().filter(|&(.., kind)| kind == NORMAL) {
        let halves = spelling.char_indices().skip(1).map(|(at, _)| spelling.split_at(at));
        let halves = halves
            .filter(|(left, right)| parts.vocab.contains_key(*left) && parts.vocab.contains_key(*right));
        merges.extend(halves.map(|(left, right)| (scores[id as usize], left, right)));
    }
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.len().cmp(&a.1.len())));
    parts.merges = merges.into_iter().map(|(_, left, right)| (left.to_owned(), right.to_owned())).collect();

    let mut steps = vec![json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})];
    if metadata.bool("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
        steps.push(json!({"type": "Prepend", "prepend": "▁"}));
    }
    parts.normalizer = Some(component(json!({"type": "Sequence", "normalizers": steps})));
    parts.options = parts.options.byte_fallback(true);
    if let Some((_, unknown, _)) = vocabulary.entries().find(|&(.., kind)| kind == UNKNOWN) {
        parts.options = parts.options.unk_token(unknown.to_owned());
    }
    Ok(parts)
}

/// A step of the pipeline, written as `tokenizer.json` would have it.
fn component<T: serde::de::DeserializeOwned>(description: serde_json::Value) -> T {
    serde_json::from_value(description).expect("the descriptions in this file are valid")
}
