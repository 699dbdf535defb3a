//! Tokens that are matched in the text before it is split into words.

use std::collections::HashMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, Input, MatchKind};
use serde::Deserialize;

/// An entry of `added_tokens` in `tokenizer.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AddedToken {
    pub id: u32,
    pub content: String,
    /// A control token: it has no text in a reply.
    pub special: bool,
    pub single_word: bool,
    /// Swallows the white space before it.
    pub lstrip: bool,
    /// Swallows the white space after it.
    pub rstrip: bool,
}

impl AddedToken {
    /// Whether it gives a conversation structure, as `<|im_end|>` and `<think>` do. Other added tokens
    /// are words or runs of spaces, which anyone may write.
    pub fn is_markup(&self) -> bool {
        self.special || self.content.starts_with(['<', '['])
    }
}

pub(crate) struct AddedTokens {
    tokens: Vec<AddedToken>,
    by_content: HashMap<String, usize>,
    matcher: AhoCorasick,
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<AddedToken>) -> Result<Self, BuildError> {
        tokens.retain(|token| !token.content.is_empty());
        let matcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(tokens.iter().map(|token| &token.content))?;
        let by_content = tokens.iter().enumerate().map(|(i, token)| (token.content.clone(), i)).collect();
        Ok(Self { tokens, by_content, matcher })
    }

    pub fn iter(&self) -> impl Iterator<Item = &AddedToken> {
        self.tokens.iter()
    }

    pub fn get(&self, content: &str) -> Option<&AddedToken> {
        self.by_content.get(content).map(|&index| &self.tokens[index])
    }

    /// Each place where `text` spells markup, by byte offset.
    pub fn markup_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, &'a AddedToken)> {
        let matches = self.matcher.find_iter(text);
        matches.map(|found| (found.start(), &self.tokens[found.pattern()])).filter(|(_, t)| t.is_markup())
    }

    /// The first token at or after `from`, and the bytes that it stands for. Markup counts only at
    /// offsets where `is_token` holds.
    pub fn next(
        &self,
        text: &str,
        from: usize,
        is_token: impl Fn(usize) -> bool,
    ) -> Option<(Range<usize>, &AddedToken)> {
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut search_from = from;
        loop {
            let found = self.matcher.find(Input::new(text).range(search_from..))?;
            let token = &self.tokens[found.pattern()];
            let Range { mut start, mut end } = found.range();
            let inside_word = text[..start].ends_with(in_word) || text[end..].starts_with(in_word);
            if (token.single_word && inside_word) || (token.is_markup() && !is_token(start)) {
                search_from = start + 1;
                continue;
            }
            if token.lstrip {
                start = from + text[from..start].trim_end().len();
            }
            if token.rstrip {
                end = text.len() - text[end..].trim_start().len();
            }
            return Some((start..end, token));
        }
    }
}
