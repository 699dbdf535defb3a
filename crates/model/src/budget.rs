//! Fits a plan to a budget. It looks at no machine: the caller says what there is.

use ettin_ops::{CacheType, PAGE_TOKENS};

use crate::{MemoryPlan, ModelSpec, Options, Result, Split, TensorBytes};

/// The step shrinks rather than leave a context shorter than this.
pub(crate) const USEFUL_CONTEXT_LEN: usize = 4096;

/// What sets a [`Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitKind {
    /// The machine's memory.
    Machine,
    /// A cgroup, as in a container.
    Cgroup,
    /// The user.
    Given,
}

/// Memory that a model could take, and the part of it to leave alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// What sets it.
    pub kind: LimitKind,
    /// What is free or reclaimable.
    pub available_bytes: usize,
    /// What is left for everything else.
    pub reserve_bytes: usize,
}

impl Limit {
    /// The system keeps a twelfth of a machine, and at most 8 GiB.
    pub fn machine(total_bytes: usize, available_bytes: usize) -> Self {
        Self { kind: LimitKind::Machine, available_bytes, reserve_bytes: (total_bytes / 12).min(8 << 30) }
    }

    /// The system lives outside a cgroup, so its reserve covers only page cache and the plan's error.
    pub fn cgroup(limit_bytes: usize, available_bytes: usize) -> Self {
        Self { kind: LimitKind::Cgroup, available_bytes, reserve_bytes: (limit_bytes / 32).min(2 << 30) }
    }

    /// Exactly this much.
    pub fn given(available_bytes: usize) -> Self {
        Self { kind: LimitKind::Given, available_bytes, reserve_bytes: 0 }
    }

    /// What a plan may total.
    pub fn budget_bytes(&self) -> usize {
        self.available_bytes.saturating_sub(self.reserve_bytes)
    }
}

/// The outcome of [`fit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// These options, with the context and the step decided, are within the budget.
    Within(Options),
    /// Nothing that was left open brings the model within it.
    Over(Shortfall),
}

/// How far a model is from fitting, and single changes that would make it fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// The context that was asked for, or else a short one.
    pub context_len: usize,
    /// The least that the model needs with it.
    pub needed_bytes: usize,
    /// The longest context that fits.
    pub shorter_context: Option<usize>,
    /// The finest type of keys and values that fits.
    pub coarser_cache: Option<CacheType>,
    /// The size of the largest resident weights that fit.
    pub smaller_weights: Option<usize>,
}

/// Decides what `options` leave open: the longest context that fits, up to the model's limit, and the
/// step, which is halved from its default where that avoids a refusal or a very short context.
pub fn fit(spec: &ModelSpec, tensors: TensorBytes, options: &Options, budget_bytes: usize) -> Result<Fit> {
    Search { spec, tensors, budget_bytes, split: None }.fit(options)
}

pub(crate) struct Search<'a> {
    pub spec: &'a ModelSpec,
    pub tensors: TensorBytes,
    pub budget_bytes: usize,
    /// The devices whose budget that is, if there are several.
    pub split: Option<&'a Split<'a>>,
}

impl Search<'_> {
    pub fn fit(&self, options: &Options) -> Result<Fit> {
        let wanted = self.plan(options)?;
        let least_len = options.context_len.unwrap_or(wanted.context_len.min(USEFUL_CONTEXT_LEN));

        let may_shrink = options.step_rows.is_none();
        let mut options = Options { step_rows: Some(wanted.step_rows), ..*options };
        let least = |options: &Options| Options { context_len: Some(least_len), ..*options };
        while let Some(rows) = options.step_rows.filter(|&rows| may_shrink && rows > PAGE_TOKENS)
            && !self.fits(&least(&options))?
        {
            options.step_rows = Some((rows / 2).next_multiple_of(PAGE_TOKENS));
        }
        match self.longest_context(&options, wanted.context_len)? {
            Some(len) if options.context_len.is_none_or(|asked| asked == len) => {
                Ok(Fit::Within(Options { context_len: Some(len), ..options }))
            }
            shorter_context => {
                let needed_bytes = self.needed_bytes(&least(&options))?;
                Ok(Fit::Over(Shortfall {
                    context_len: least_len,
                    needed_bytes,
                    shorter_context,
                    coarser_cache: self.finest_cache(&least(&options))?,
                    smaller_weights: self.tensors.resident.checked_sub(needed_bytes - self.budget_bytes),
                }))
            }
        }
    }

    pub fn plan(&self, options: &Options) -> Result<MemoryPlan> {
        MemoryPlan::new(self.spec, self.tensors, options)
    }

    pub fn needed_bytes(&self, options: &Options) -> Result<usize> {
        self.split.map_or_else(|| Ok(self.plan(options)?.total_bytes()), |split| split.needed_bytes(options))
    }

    pub fn fits(&self, options: &Options) -> Result<bool> {
        Ok(self.needed_bytes(options)? <= self.budget_bytes)
    }

    /// `max_len`, or else whole pages.
    fn longest_context(&self, options: &Options, max_len: usize) -> Result<Option<usize>> {
        let len_of = |pages: usize| max_len.min(pages * PAGE_TOKENS);
        let fitting = most(max_len.div_ceil(PAGE_TOKENS), |pages| {
            self.fits(&Options { context_len: Some(len_of(pages)), ..*options })
        })?;
        Ok((fitting > 0).then(|| len_of(fitting)))
    }

    fn finest_cache(&self, options: &Options) -> Result<Option<CacheType>> {
        for element in [CacheType::F16, CacheType::Q8_0, CacheType::Q4_0] {
            if self.fits(&Options { key_type: element, value_type: element, ..*options })? {
                return Ok(Some(element));
            }
        }
        Ok(None)
    }
}

/// The highest count up to `limit` that `fits`, or else 0.
pub(crate) fn most(limit: usize, fits: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    let (mut fitting, mut too_many) = (0, limit + 1);
    // Often everything does.
    let mut first = Some(limit);
    while fitting + 1 < too_many {
        let count = first.take().unwrap_or(fitting.midpoint(too_many));
        *(if fits(count)? { &mut fitting } else { &mut too_many }) = count;
    }
    Ok(fitting)
}
