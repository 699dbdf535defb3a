//! A model whose headers and tokenizer have been read, and whose weights wait for its turn.

use anyhow::{Context, Result, bail, ensure};
use ettin_chat::Chat;
use ettin_eval::{Chunks, Pass, Subject};
use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, Options};
use ettin_ops::{CacheType, Precision};

use crate::args::{MemoryArgs, ModelArgs};
use crate::devices::Processor;
use crate::load;
use crate::memory::Guard;

pub struct Contestant {
    checkpoint: Checkpoint,
    pub subject: Subject,
    pub vocab_size: usize,
    pub context_len: usize,
}

/// What every model runs on.
pub struct Course {
    pub chunks: Chunks,
    pub bos: Option<u32>,
    pub processor: Processor,
    pub precision: Precision,
    pub threads: usize,
}

impl Contestant {
    pub fn open(model: &ModelArgs) -> Result<Self> {
        let checkpoint = model.open()?;
        let blueprint = Blueprint::new(&checkpoint)?;
        let format = match checkpoint.gguf() {
            Some(_) => "GGUF",
            None if checkpoint.is_pack() => "EXL3",
            None => "safetensors",
        };
        // A GGUF keeps its tower, and often its drafter, in other files, so no format's size counts them.
        let all: usize = checkpoint.tensors().iter().map(|tensor| tensor.data.len()).sum();
        let bytes = all - blueprint.bytes().drafter - blueprint.bytes().vision;
        let subject = Subject { name: model.name(), format, bytes, parameters: blueprint.parameters() };
        let (vocab_size, context_len) = (blueprint.spec().vocab_size, blueprint.spec().context_len);
        Ok(Self { checkpoint, subject, vocab_size, context_len })
    }

    pub fn name(&self) -> String {
        self.subject.name.clone()
    }

    pub fn chat(&self) -> Result<Chat> {
        Ok(Chat::load(&self.checkpoint)?)
    }

    /// Checks that its token ids mean what they do to the base, which has `vocab_size` of them, and to `peer`.
    pub fn check_vocabulary(
        &self,
        (base, vocab_size): (&str, usize),
        (peer, chat): (&Self, &Chat),
    ) -> Result<()> {
        const FIX: &str = "compare only versions of one model";
        let (name, own_size) = (self.name(), self.vocab_size);
        ensure!(
            own_size == vocab_size,
            "{name}: has a vocabulary of {own_size} tokens, and {base} of {vocab_size}; {FIX}"
        );
        let own = self.chat()?;
        for id in 0..vocab_size as u32 {
            // Converters disagree on which tokens are special or unused, and those have no piece.
            let pieces = [&own, chat].map(|chat| chat.tokenizer().piece(id));
            if pieces[0] != pieces[1] && pieces.iter().all(|piece| !piece.is_empty()) {
                let [ours, theirs] = pieces.map(String::from_utf8_lossy);
                bail!("{name}: token {id} is {ours:?}, and in {} it is {theirs:?}; {FIX}", peer.name());
            }
        }
        Ok(())
    }

    /// Fails if it would not fit in memory.
    pub fn plan(&self, course: &Course, memory: &MemoryArgs) -> Result<(Blueprint<'_>, Options, Guard)> {
        let (blueprint, guard) = (Blueprint::new(&self.checkpoint)?, Guard::new(memory, &course.processor));
        let cache = if course.precision == Precision::Exact { CacheType::F32 } else { CacheType::F16 };
        let needs =
            Options { key_type: cache, value_type: cache, ..Pass::options(&course.chunks, self.vocab_size) };
        let wishes = Options { context_len: needs.context_len, ..memory.over(needs, blueprint.spec()) };
        let options = guard.fit(&blueprint, wishes, None).with_context(|| self.name())?;
        Ok((blueprint, options, guard))
    }

    /// Loads its weights, which are freed with the pass.
    pub fn load<'a>(&self, course: &'a Course, memory: &MemoryArgs) -> Result<Pass<'a>> {
        let device = course.processor.open(course.precision)?;
        let (blueprint, options, guard) = self.plan(course, memory)?;
        let model = load::model(&blueprint, &options, &guard, device, &|_| {})?;
        Ok(Pass { model, chunks: &course.chunks, bos: course.bos, threads: course.threads })
    }
}
