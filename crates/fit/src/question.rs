//! What is asked, and the memory that a format needs for it.

use ettin_model::{Fit, MemoryPlan, Options, fit, link_bytes};
use ettin_ops::{CacheType, PAGE_TOKENS, SPARE_TOKENS, Workspace};

use crate::{Hardware, Link, Result, Subject, Weights};

/// More than the program, a tokenizer and a list of tensors take. On a GPU they are not in the budget.
pub(crate) const PROCESS_BYTES: usize = 512 << 20;
const DEFAULT_CONTEXT_LEN: usize = 8192;

/// Everything but the model.
#[derive(Clone)]
pub struct Question {
    /// Each device.
    pub hardware: Hardware,
    /// Tokens for each user.
    pub context_len: usize,
    /// Conversations that run at once, each with a full context.
    pub users: usize,
    /// The types of cached keys and values.
    pub cache_types: [CacheType; 2],
    /// Devices that share the layers.
    pub devices: usize,
    /// What joins them.
    pub link: Link,
    /// Of one device.
    pub hourly_price: Option<f64>,
    /// Other models that stay loaded, each with one such context.
    pub residents: Vec<Weights>,
    /// The format of most interest.
    pub format: Option<String>,
}

impl Question {
    /// One user of one device. A model that is not given a context gets 8,192 tokens, or else its limit.
    pub fn new(subject: &Subject, hardware: Hardware, context_len: Option<usize>) -> Self {
        Self {
            hardware,
            context_len: context_len.unwrap_or(DEFAULT_CONTEXT_LEN.min(subject.outline.spec.context_len)),
            users: 1,
            cache_types: [CacheType::F16; 2],
            devices: 1,
            link: Link::ALL[0],
            hourly_price: None,
            residents: Vec::new(),
            format: None,
        }
    }

    pub(crate) fn total_bytes(&self) -> usize {
        self.hardware.memory_bytes.value.saturating_mul(self.devices)
    }

    /// The least with which a server would run so many users.
    pub(crate) fn options(&self, users: usize) -> Options {
        let is_cpu = self.hardware.is_cpu;
        Options {
            context_len: Some(self.context_len),
            spare_len: (users - 1) * self.context_len.next_multiple_of(PAGE_TOKENS),
            sequences: users,
            logs: true,
            snapshots: 1,
            step_rows: None,
            wanted_rows: users + SPARE_TOKENS,
            key_type: self.cache_types[0],
            value_type: self.cache_types[1],
            process_bytes: if is_cpu { PROCESS_BYTES } else { 0 },
            workspace: if is_cpu { Workspace::default() } else { ettin_vulkan::WORKSPACE },
        }
    }

    /// What a format needs on all devices, and its step. Each further device has buffers of its own,
    /// and may waste the room of a layer.
    pub(crate) fn needs(
        &self,
        weights: &Weights,
        context_len: usize,
        step_rows: Option<usize>,
    ) -> Result<(usize, usize)> {
        let spare_len = (self.users - 1) * context_len.next_multiple_of(PAGE_TOKENS);
        let options =
            Options { context_len: Some(context_len), spare_len, step_rows, ..self.options(self.users) };
        let plan = MemoryPlan::new(&weights.spec, weights.tensors, &options)?;
        let layer_bytes = weights.tensors.resident / weights.spec.layers.len();
        let each = plan.buffer_bytes() + plan.working_bytes + plan.process_bytes + layer_bytes;
        let more = (self.devices - 1) * each + self.devices * link_bytes(&weights.spec, &plan, self.devices);
        Ok((plan.total_bytes().saturating_add(more), plan.step_rows))
    }

    /// The step that loading would choose, which shrinks before a model is refused.
    pub(crate) fn step_rows(&self, weights: &Weights, budget_bytes: usize) -> Result<usize> {
        let (options, (all, _)) = (self.options(self.users), self.needs(weights, self.context_len, None)?);
        let copies = all - MemoryPlan::new(&weights.spec, weights.tensors, &options)?.total_bytes();
        Ok(match fit(&weights.spec, weights.tensors, &options, budget_bytes.saturating_sub(copies))? {
            Fit::Within(options) => options.step_rows.unwrap_or(PAGE_TOKENS),
            Fit::Over(_) => PAGE_TOKENS,
        })
    }

    pub(crate) fn longest_context(&self, weights: &Weights, budget_bytes: usize) -> Result<usize> {
        let len_of = |pages: usize| weights.spec.context_len.min(pages * PAGE_TOKENS);
        let (mut fitting, mut too_many) = (0, weights.spec.context_len.div_ceil(PAGE_TOKENS) + 1);
        // Most formats fit at the model's limit, or not at all.
        let mut guesses = [too_many - 1, 1].into_iter();
        while fitting + 1 < too_many {
            let pages = guesses.next().unwrap_or(fitting.midpoint(too_many));
            let fits = self.needs(weights, len_of(pages), Some(PAGE_TOKENS))?.0 <= budget_bytes;
            *(if fits { &mut fitting } else { &mut too_many }) = pages;
        }
        Ok(len_of(fitting))
    }
}
