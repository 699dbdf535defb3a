//! What a tensor's name says of its place in a model.

/// The last word of each layer that ExLlamaV3 quantizes.
const QUANTIZED: [&str; 21] = [
    "q_proj",
    "k_proj",
    "v_proj",
    "qkv_proj",
    "o_proj",
    "q_a_proj",
    "q_b_proj",
    "kv_a_proj_with_mqa",
    "wq_b",
    "index_qk_proj",
    "in_proj_qkv",
    "in_proj_z",
    "out_proj",
    "gate_proj",
    "up_proj",
    "down_proj",
    "eh_proj",
    "fc",
    "fc_embedding",
    "fc_hidden",
    "lm_head",
];

const ENCODER_ROOTS: [&str; 4] = ["model.visual.", "visual.", "audio_encoder.", "speech_embeddings."];

/// The parts of a model, in the order that a pack stores them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Region {
    Embeddings,
    Layer(usize),
    /// With the last norm.
    Head,
    Drafter,
    /// Of images and sound.
    Encoders,
    Ngrams,
}

impl Region {
    /// In a model of so many `layers`. `None` for a tensor that merely lies in the model's folder.
    pub fn of(name: &str, layers: usize) -> Option<Self> {
        let has = |word| has_words(name, word);
        let layer =
            name.split('.').skip_while(|&word| word != "layers").nth(1).and_then(|word| word.parse().ok());
        if ENCODER_ROOTS.iter().any(|root| name.starts_with(root)) {
            return Some(Self::Encoders);
        }
        matches!(name.split('.').next(), Some("model" | "lm_head" | "mtp")).then(|| match layer {
            _ if has("mtp") => Self::Drafter,
            _ if has("ple_embedding") => Self::Ngrams,
            Some(layer) if layer < layers => Self::Layer(layer),
            Some(_) => Self::Drafter,
            None if has("embed_tokens") => Self::Embeddings,
            None => Self::Head,
        })
    }
}

/// Whether the dotted `words` come in `name`, whole and together.
pub fn has_words(name: &str, words: &str) -> bool {
    name.match_indices(words).any(|(at, _)| {
        let (before, after) = (&name[..at], &name[at + words.len()..]);
        (before.is_empty() || before.ends_with('.')) && (after.is_empty() || after.starts_with('.'))
    })
}

pub fn last_word(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// A name less its last word, such as a tensor's module.
pub fn parent(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(parent, _)| parent)
}

pub fn is_quantized(module: &str) -> bool {
    QUANTIZED.contains(&last_word(module))
}

/// Whether it chooses the keys of sparse attention. Measuring texts are shorter than an indexer's budget, so its
/// errors do not show in them.
pub fn is_indexer(module: &str) -> bool {
    has_words(module, "indexer")
}

/// The name without the number of its expert, and that number.
pub fn without_expert(name: &str) -> (String, Option<usize>) {
    let parts = name.split_once(".experts.").and_then(|(start, rest)| {
        let (number, end) = rest.split_once('.')?;
        Some((format!("{start}.experts.{end}"), Some(number.parse().ok()?)))
    });
    parts.unwrap_or_else(|| (name.to_owned(), None))
}

/// The name of the modules that share a rate with this one: gate and up, and a layer's experts. Engines run
/// each such group in one kernel.
pub fn group(module: &str) -> String {
    let name = without_expert(module).0;
    match last_word(&name) {
        "gate_proj" | "up_proj" => format!("{}.gate_up_proj", parent(&name)),
        _ => name,
    }
}
