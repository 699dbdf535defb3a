//! The memory guard: fits a model to what there is, and puts the outcome into words.

use anyhow::{Result, anyhow};
use ettin_model::{Blueprint, Fit, Limit, LimitKind, MemoryPlan, Options, Shortfall, fit};

use crate::args::{CACHE_TYPES, MemoryArgs};
use crate::available;
use crate::report::size;

/// A thread's stack and working memory.
const THREAD_BYTES: usize = 512 << 10;

/// The memory that a model may take.
pub struct Guard {
    /// `None` where the system does not say.
    limit: Option<Limit>,
    process_bytes: usize,
}

impl Guard {
    /// Measures now, so make it once the tokenizer and the files' headers are in memory.
    pub fn new(args: &MemoryArgs, threads: Option<usize>) -> Self {
        let threads = threads.unwrap_or_else(ettin_cpu::default_threads);
        let resident_bytes = available::resident_bytes();
        // The plan counts what the process already has, so that is available to it.
        let with_own =
            |limit: Limit| Limit { available_bytes: limit.available_bytes + resident_bytes, ..limit };
        let limit = args.memory.map(Limit::given).or_else(|| available::tightest_limit().map(with_own));
        Self { limit, process_bytes: resident_bytes + threads * THREAD_BYTES }
    }

    /// Decides what `options` leave open, or refuses the model with what would fit.
    pub fn fit(&self, blueprint: &Blueprint, options: Options) -> Result<Options> {
        let options = Options { process_bytes: self.process_bytes, ..options };
        let budget_bytes = self.limit.map_or(usize::MAX, |limit| limit.budget_bytes());
        match fit(blueprint.spec(), blueprint.bytes(), &options, budget_bytes)? {
            Fit::Within(options) => Ok(options),
            Fit::Over(shortfall) => Err(anyhow!(
                "does not fit in memory: with {} tokens of context it needs {}, {} more than the budget of {}; {}",
                shortfall.context_len,
                size(shortfall.needed_bytes),
                size(shortfall.needed_bytes - budget_bytes),
                self.budget(),
                advice(blueprint, &shortfall),
            )),
        }
    }

    /// The budget, and where it comes from.
    pub fn budget(&self) -> String {
        let Some(limit) = self.limit else { return "unknown size (set one with --memory)".to_owned() };
        let (available, reserve) = (size(limit.available_bytes), size(limit.reserve_bytes));
        let source = match limit.kind {
            LimitKind::Machine => format!("{available} available, less {reserve} for the system"),
            LimitKind::Cgroup => format!("{available} left in the cgroup, less {reserve} in reserve"),
            LimitKind::Given => "--memory".to_owned(),
        };
        format!("{} ({source})", size(limit.budget_bytes()))
    }
}

/// A plan's total and its parts.
pub fn describe(plan: &MemoryPlan) -> String {
    let drafters = (plan.drafter_bytes > 0).then(|| format!(" + drafters {}", size(plan.drafter_bytes)));
    format!(
        "{} = weights {} + cache {} ({} tokens) + step {} ({} tokens) + process {}{}",
        size(plan.total_bytes()),
        size(plan.tensors.resident),
        size(plan.state_bytes()),
        plan.context_len,
        size(plan.buffer_bytes() + plan.working_bytes),
        plan.step_rows,
        size(plan.process_bytes),
        drafters.unwrap_or_default(),
    )
}

fn advice(blueprint: &Blueprint, shortfall: &Shortfall) -> String {
    let context = shortfall.shorter_context.map(|len| format!("-c {len}"));
    let cache = CACHE_TYPES.iter().find(|(_, element)| Some(*element) == shortfall.coarser_cache);
    let cache = cache.map(|(name, _)| format!("-ctk {name} -ctv {name}"));
    let changes: Vec<String> = context.into_iter().chain(cache).collect();
    let tensors = blueprint.bytes();
    match shortfall.smaller_weights {
        _ if !changes.is_empty() => format!("it fits with {}", changes.join(", or with ")),
        Some(bytes) => format!(
            "use a file with at most {} of weights to load, where this one has {}, or free some memory",
            size(bytes),
            size(tensors.resident)
        ),
        None => "use a smaller model, or free some memory".to_owned(),
    }
}
