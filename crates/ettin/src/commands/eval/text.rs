//! The tokens that all models are given: a text's, or those of saved logits.

use anyhow::{Context, Result, ensure};
use ettin_chat::Chat;
use ettin_eval::{BaseFile, Chunks};

use super::Args;
use super::contestant::Contestant;
use crate::report;

const DEFAULT_CHUNK_LEN: usize = 512;

/// As in llama-perplexity, a text that spells a special token is still text.
fn tokenize(chat: &Chat, text: &str, limit: usize) -> Result<Vec<u32>> {
    Ok(chat.tokenize(text, true, false, limit)?)
}

fn asked_chunk_len(args: &Args, model: &Contestant) -> Option<usize> {
    args.compute.memory.ctx_size.map(|len| if len == 0 { model.context_len } else { len })
}

fn first_chunks(args: &Args, all: &Chunks) -> Chunks {
    let chunks = all.first(args.chunks.unwrap_or(usize::MAX));
    if args.chunks.is_some_and(|asked| (all.count() + 1..usize::MAX).contains(&asked)) {
        report::note(format_args!("note: there are only {} chunks, fewer than --chunks", all.count()));
    }
    chunks
}

fn text_name(args: &Args) -> String {
    args.file.clone().unwrap_or_default().display().to_string()
}

/// Tokenizes no more of the text than `--chunks` needs.
pub fn of_file(args: &Args, text: &str, model: &Contestant, chat: &Chat) -> Result<Chunks> {
    let chunk_len = asked_chunk_len(args, model).unwrap_or(DEFAULT_CHUNK_LEN);
    let limit = args.chunks.map_or(usize::MAX, |count| count.saturating_mul(chunk_len));
    let tokens = tokenize(chat, text, limit)?;
    let all = Chunks::new(tokens, chunk_len).with_context(|| text_name(args))?;
    ettin_engine::check_tokens(all.tokens(), model.vocab_size, chunk_len, chunk_len)
        .with_context(|| model.name())?;
    Ok(first_chunks(args, &all))
}

/// Checks that `-c` and `-f`, if they are given, agree with the saved logits.
pub fn of_saved(
    args: &Args,
    text: Option<&str>,
    (name, saved): (&str, &BaseFile),
    model: &Contestant,
    chat: &Chat,
) -> Result<Chunks> {
    let chunks = first_chunks(args, saved.chunks());
    let chunk_len = chunks.chunk_len();
    ensure!(
        asked_chunk_len(args, model).is_none_or(|asked| asked == chunk_len),
        "{name}: has chunks of {chunk_len} tokens; leave out -c, or save the logits again with it"
    );
    if let Some(text) = text {
        // Two tokenizers for one vocabulary may split a text differently, so what counts is the bytes.
        let spell = |tokens: &[u32]| -> Vec<u8> {
            let bytes = tokens.iter().flat_map(|&token| chat.tokenizer().piece(token));
            bytes.copied().filter(|&byte| byte != b'\r').collect()
        };
        let own = tokenize(chat, text, 2 * chunks.tokens().len())?;
        ensure!(
            spell(&own).starts_with(&spell(chunks.tokens())),
            "{name}: its tokens do not spell {} in the vocabulary of {}; save the logits again with this text and \
             this model's base, or leave out -f if only the text differs",
            text_name(args),
            model.name(),
        );
    }
    Ok(chunks)
}

/// The token that starts each chunk, if the base uses one. Saved logits tell that only by starting with it.
pub fn bos(chunks: &Chunks, chat: &Chat) -> Result<Option<u32>> {
    let first = chunks.tokens()[0];
    Ok((chat.tokenizer().piece(first).is_empty() || tokenize(chat, "", 1)? == [first]).then_some(first))
}
