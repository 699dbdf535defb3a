//! Names some of a model's tensors, for a recipe or a splice.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::names::{Region, has_words, without_expert};

/// A part of a model and optionally its layers, such as `experts:29-44`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    part: String,
    /// Empty for all.
    layers: Vec<RangeInclusive<usize>>,
}

impl Selector {
    /// The parts that have names of their own. Any other is words of a module's name.
    pub const PARTS: &str = "layers, attention, dense, experts, head, embeddings, drafter, vision or ngrams";

    /// Whether it names the module or tensor `name`, which lies in `region`.
    pub(crate) fn matches(&self, name: &str, region: Region) -> bool {
        let has = |words| has_words(name, words);
        let is_part = |part: &str| match part {
            "layers" => true,
            "attention" => has("self_attn") || has("linear_attn"),
            "dense" => has("mlp") && !has("experts"),
            words => has_words(&without_expert(name).0.to_lowercase(), words),
        };
        let words = match region {
            Region::Layer(layer) => {
                let is_layer = self.layers.is_empty() || self.layers.iter().any(|own| own.contains(&layer));
                return is_layer && is_part(&self.part);
            }
            Region::Embeddings => ["embeddings", "embed_tokens"],
            Region::Head => ["head", "lm_head"],
            Region::Drafter => ["drafter", "mtp"],
            Region::Encoders => ["vision", "visual"],
            Region::Ngrams => ["ngrams", "ngram_embedding"],
        };
        let (first, rest) = self.part.split_once('.').unwrap_or((&self.part, "layers"));
        self.layers.is_empty() && words.contains(&first) && is_part(rest)
    }

    /// The last layer that it names.
    pub(crate) fn last_layer(&self) -> Option<usize> {
        self.layers.iter().map(|layers| *layers.end()).max()
    }

    /// Why it names nothing in a model of so many `layers`, or more than there is.
    pub(crate) fn complaint(&self, layers: usize) -> String {
        match self.last_layer().filter(|&last| last >= layers) {
            Some(last) => format!("`{self}` names layer {last}, but the model's are 0 to {}", layers - 1),
            None => format!(
                "`{self}` names nothing in this model; use {}, or words of a name that `ettin inspect` lists",
                Self::PARTS
            ),
        }
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (part, layers) = text.split_once(':').map_or((text, None), |(part, layers)| (part, Some(layers)));
        let part = part.trim().to_lowercase();
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
        };
        let layers = layers.map_or(Some(Vec::new()), |layers| layers.split(',').map(range).collect());
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let layers = layers.filter(|_| part.split('.').all(is_word));
        layers.map(|layers| Self { part, layers }).ok_or_else(|| {
            format!("`{text}` is not a part with optional layers, such as attention or experts:3,29-44")
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.part)?;
        self.layers.iter().enumerate().try_for_each(|(index, layers)| {
            write!(f, "{}{}", if index == 0 { ':' } else { ',' }, layers.start())?;
            if layers.start() == layers.end() { Ok(()) } else { write!(f, "-{}", layers.end()) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_names_its_own_tensors() {
        let names = [
            "model.layers.1.self_attn.o_proj",
            "model.layers.2.linear_attn.out_proj",
            "model.layers.2.mlp.experts.1.down_proj",
            "model.layers.2.mlp.shared_experts.down_proj",
            "model.layers.12.mlp.experts.2.up_proj",
            "model.layers.13.mlp.experts.2.up_proj",
            "lm_head",
        ];
        let chosen = |text: &str| {
            let selector: Selector = text.parse().unwrap();
            Vec::from_iter(
                (0..7).filter(|&at| selector.matches(names[at], Region::of(names[at], 13).unwrap())),
            )
        };
        assert_eq!(chosen("Attention"), [0, 1]);
        assert_eq!(chosen("experts"), [2, 4]);
        assert_eq!(chosen(" EXPERTS : 0, 3 - 12"), [4]);
        assert_eq!(chosen("dense"), [3]);
        assert_eq!(chosen("down_proj:2"), [2, 3]);
        assert_eq!(chosen("experts.down_proj"), [2]);
        assert_eq!(chosen("layers:1"), [0]);
        assert_eq!([chosen("drafter"), chosen("head")], [[5], [6]]);
        assert_eq!([chosen("drafter.experts"), chosen("mtp.attention")], [vec![5], vec![]]);
        assert!(chosen("proj").is_empty() && chosen("head:1").is_empty());
    }

    #[test]
    fn any_text_is_refused_or_prints_as_it_parses() {
        let pieces =
            ["experts", "Q_proj", ":", ":", "-", ",", "1", "22", " ", ".", "é", "99999999999999999999"];
        let (mut rng, mut parsed) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..7)).filter_map(|_| rng.choice(pieces)).collect();
            let Ok(selector) = text.parse::<Selector>() else { continue };
            assert_eq!(selector.to_string().parse(), Ok(selector));
            parsed += 1;
        }
        assert!(parsed > 1000);
        assert!(
            ["", "experts:", "experts:5-2", "experts:a", "*"]
                .iter()
                .all(|text| text.parse::<Selector>().is_err())
        );
    }
}
