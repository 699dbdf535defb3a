//! The bytes that each token stands for.

use std::ops::Range;

use tokenizers::models::bpe::Vocab;

use super::AddedToken;

/// How SentencePiece spells a space.
pub(super) const SPACE_MARK: char = '▁';

/// How a vocabulary spells bytes.
#[derive(Clone, Copy)]
pub(super) enum Alphabet {
    /// GPT-2's: one printable character for each byte.
    Bytes,
    /// Text as it is, with `▁` for a space and `<0x0A>` for a lone byte.
    SentencePiece,
}

impl Alphabet {
    fn decode(self, spelling: &str, bytes: &mut Vec<u8>) {
        match self {
            Self::Bytes if spelling.chars().all(|c| byte_of(c).is_some()) => {
                bytes.extend(spelling.chars().filter_map(byte_of));
            }
            Self::Bytes => bytes.extend(spelling.bytes()),
            Self::SentencePiece => match lone_byte(spelling) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(spelling.replace(SPACE_MARK, " ").bytes()),
            },
        }
    }
}

/// Printable Latin-1 stands for itself; the other bytes follow in order from U+0100.
fn byte_of(c: char) -> Option<u8> {
    let byte = match u32::from(c) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => return None,
    };
    Some(byte as u8)
}

fn lone_byte(spelling: &str) -> Option<u8> {
    let digits = spelling.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

pub(super) struct Pieces {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Pieces {
    /// Every id must be below `size`.
    pub fn new(size: usize, alphabet: Alphabet, vocab: &Vocab, added: &[AddedToken]) -> Self {
        let mut bytes = Vec::new();
        let mut spans = vec![0..0; size];
        for (spelling, &id) in vocab {
            let start = bytes.len();
            alphabet.decode(spelling, &mut bytes);
            spans[id as usize] = start..bytes.len();
        }
        for token in added {
            let start = bytes.len();
            match alphabet {
                _ if token.special => {}
                Alphabet::Bytes => bytes.extend(token.content.bytes()),
                Alphabet::SentencePiece => alphabet.decode(&token.content, &mut bytes),
            }
            spans[token.id as usize] = start..bytes.len();
        }
        Self { bytes, spans }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn get(&self, id: u32) -> &[u8] {
        self.spans.get(id as usize).map_or(&[], |span| &self.bytes[span.clone()])
    }
}
