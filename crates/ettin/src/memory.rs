//! The memory guard: fits a model to what there is, and puts the outcome into words.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use ettin_model::{
    Blueprint, Fit, Limit, LimitKind, Member, MemoryPlan, Options, Sharing, Shortfall, Split, fit,
};
use ettin_ops::{PAGE_TOKENS, Workspace};
use ettin_ranks::Team;

use crate::args::{CACHE_TYPES, MemoryArgs};
use crate::available;
use crate::devices::Processor;
use crate::gpu_memory::GpuMemory;
use crate::report::size;

/// A thread's stack and working memory.
const THREAD_BYTES: usize = 1 << 20;

/// Where a model is to live.
#[derive(Clone)]
enum Room {
    /// The system does not say.
    Unknown,
    Host(Limit),
    Gpu(GpuMemory),
    Ranks(Arc<Team>),
}

/// The memory that a model may take.
#[derive(Clone)]
pub struct Guard {
    room: Room,
    process_bytes: usize,
    workspace: Workspace,
}

impl Guard {
    /// Measures now, so make it once the tokenizer and the files' headers are in memory.
    pub fn new(args: &MemoryArgs, processor: &Processor) -> Self {
        let resident_bytes = available::resident_bytes();
        let gpu = processor.real_gpu();
        let (process_bytes, workspace) = match *processor {
            Processor::Cpu { threads } => (resident_bytes + threads * THREAD_BYTES, Workspace::default()),
            // The process itself is not in a real GPU's memory.
            Processor::Gpu(..) => (if gpu.is_some() { 0 } else { resident_bytes }, ettin_vulkan::WORKSPACE),
        };
        let room = match (args.memory, gpu) {
            (Some(bytes), _) => Room::Host(Limit::given(bytes)),
            (None, Some(adapter)) => Room::Gpu(GpuMemory::now(&adapter)),
            // The plan counts what the process already has, so that is available to it.
            (None, None) => available::tightest_limit().map_or(Room::Unknown, |limit| {
                Room::Host(Limit { available_bytes: limit.available_bytes + resident_bytes, ..limit })
            }),
        };
        Self { room, process_bytes, workspace }
    }

    /// The same within `bytes`.
    pub fn within(&self, bytes: Option<usize>) -> Self {
        let room =
            bytes.filter(|&bytes| bytes < self.budget_bytes()).map(|bytes| Room::Host(Limit::given(bytes)));
        Self { room: room.unwrap_or(self.room.clone()), ..*self }
    }

    /// In place of its own memory, that of all the ranks.
    pub fn with_team(self, team: Arc<Team>) -> Self {
        Self { room: Room::Ranks(team), ..self }
    }

    pub fn team(&self) -> Option<&Arc<Team>> {
        if let Room::Ranks(team) = &self.room { Some(team) } else { None }
    }

    /// Whether the user set the budget.
    pub fn is_given(&self) -> bool {
        matches!(self.room, Room::Host(Limit { kind: LimitKind::Given, .. }))
    }

    /// This process as one of several that hold a model.
    pub fn member(&self) -> Member {
        Member {
            budget_bytes: self.budget_bytes(),
            process_bytes: self.process_bytes,
            workspace: self.workspace,
        }
    }

    pub fn budget_bytes(&self) -> usize {
        match &self.room {
            Room::Unknown => usize::MAX,
            Room::Host(limit) => limit.budget_bytes(),
            Room::Gpu(memory) => memory.budget_bytes(),
            Room::Ranks(team) => {
                team.members().iter().map(|member| member.budget_bytes).fold(0, usize::saturating_add)
            }
        }
    }

    /// Decides what `options` leave open, or refuses the model with what would fit. An engine needs `sharing`.
    pub fn fit(&self, blueprint: &Blueprint, options: Options, sharing: Option<Sharing>) -> Result<Options> {
        let options = Options { process_bytes: self.process_bytes, workspace: self.workspace, ..options };
        let (spec, tensors, budget_bytes) = (blueprint.spec(), blueprint.bytes(), self.budget_bytes());
        let fitted = match (self.team(), sharing) {
            (Some(team), _) => Split::new(blueprint, &team.members())?.fit(&options, sharing)?,
            (None, Some(sharing)) => sharing.fit(spec, tensors, &options, budget_bytes)?,
            (None, None) => fit(spec, tensors, &options, budget_bytes)?,
        };
        let shortfall = match fitted {
            Fit::Within(options) => return Ok(options),
            Fit::Over(shortfall) => shortfall,
        };
        let missing_bytes = shortfall.needed_bytes.saturating_sub(budget_bytes);
        let (place, remedy) = match &self.room {
            Room::Gpu(memory) => ("the GPU's memory", memory.remedy(missing_bytes)),
            Room::Ranks(_) => ("the ranks' memory", Some("add a rank".to_owned())),
            _ => ("memory", None),
        };
        Err(anyhow!(
            "does not fit in {place}: with {} tokens of context it needs {}, {} more than the budget of {}; {}{}",
            shortfall.context_len,
            size(shortfall.needed_bytes),
            size(missing_bytes),
            self.budget(),
            remedy.map(|remedy| format!("{remedy}; otherwise ")).unwrap_or_default(),
            advice(blueprint, &shortfall),
        ))
    }

    /// The budget, and where it comes from.
    pub fn budget(&self) -> String {
        let source = match &self.room {
            Room::Unknown => return "unknown size (set one with --memory)".to_owned(),
            Room::Gpu(memory) => memory.source(),
            Room::Ranks(team) => {
                Vec::from_iter(team.members().iter().map(|member| size(member.budget_bytes))).join(" + ")
            }
            Room::Host(limit) => {
                let (available, reserve) = (size(limit.available_bytes), size(limit.reserve_bytes));
                match limit.kind {
                    LimitKind::Machine => format!("{available} available, less {reserve} for the system"),
                    LimitKind::Cgroup => format!("{available} left in the cgroup, less {reserve} in reserve"),
                    LimitKind::Given => "--memory".to_owned(),
                }
            }
        };
        format!("{} ({source})", size(self.budget_bytes()))
    }
}

/// A plan's total and its parts.
pub fn describe(plan: &MemoryPlan) -> String {
    let drafters =
        (plan.tensors.drafting > 0).then(|| format!(" + drafters {}", size(plan.tensors.drafting)));
    let vision = (plan.vision_bytes() > 0).then(|| format!(" + vision {}", size(plan.vision_bytes())));
    let checkpoints =
        plan.uses_slots().then(|| format!(", {} checkpoints", plan.capacity.slots - plan.sequences));
    format!(
        "{} = weights {} + cache {} ({} tokens, {} at once{}) + step {} ({} tokens) + process {}{}{}",
        size(plan.total_bytes()),
        size(plan.tensors.resident),
        size(plan.state_bytes()),
        plan.capacity.pages * PAGE_TOKENS,
        plan.sequences,
        checkpoints.unwrap_or_default(),
        size(plan.buffer_bytes() + plan.working_bytes),
        plan.step_rows,
        size(plan.process_bytes),
        drafters.unwrap_or_default(),
        vision.unwrap_or_default(),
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

#[cfg(test)]
mod tests {
    use ettin_model::{RandomWeights, TargetModel};
    use ettin_vulkan::{Adapter, Kind, Pool};

    use super::*;

    /// The context that 100 GB of GLM gets, or why it is refused. Sizes are in MiB.
    fn fit_glm(kind: Kind, [vram, gtt, machine]: [usize; 3]) -> Result<usize, String> {
        let formats =
            RandomWeights { experts: "exl3-2.5".parse().unwrap(), dense: "exl3-4".parse().unwrap() };
        let blueprint = Blueprint::random((TargetModel::named("glm").unwrap().spec)(), formats).unwrap();
        assert!((99.5e9..101e9).contains(&(blueprint.bytes().resident as f64)), "{:?}", blueprint.bytes());
        let [vram, gtt] = [vram, gtt].map(|mib| Pool { total: (mib as u64) << 20, used: 150 << 20 });
        let (name, driver, api) = Default::default();
        let adapter = Adapter { name, kind, driver, api, vram, gtt, is_amdgpu: true, missing: None };
        let memory = GpuMemory::new(&adapter, Some(Limit::machine(machine << 20, (machine - 2048) << 20)));
        let guard = Guard { room: Room::Gpu(memory), process_bytes: 0, workspace: ettin_vulkan::WORKSPACE };
        let options = guard.fit(&blueprint, Options::default(), Some(Sharing::default()));
        options.map(|options| options.context_len.unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_100_gb_pack_fits_a_raised_gtt_or_a_large_carve_out() {
        for sizes in [[512, 110 << 10, 125 << 10], [96 << 10, 15_872, 31 << 10]] {
            assert!(fit_glm(Kind::Integrated, sizes).unwrap() >= 524_288, "{sizes:?}");
        }
    }

    #[test]
    fn the_default_gtt_is_refused_with_a_setting_that_is_enough() {
        let error = fit_glm(Kind::Integrated, [512, 64_000, 125 << 10]).unwrap_err();
        assert!(
            error.contains("add ttm.pages_limit=30146560 to") && error.contains("115 GiB of GTT"),
            "{error}"
        );
        assert!(fit_glm(Kind::Integrated, [512, 115 << 10, 125 << 10]).is_ok());
    }

    #[test]
    fn no_setting_is_offered_where_the_machine_is_too_small() {
        for gtt in [32 << 10, 110 << 10] {
            let error = fit_glm(Kind::Integrated, [512, gtt, 62 << 10]).unwrap_err();
            assert!(!error.contains("ttm") && error.contains("use a file with at most"), "{error}");
        }
    }

    #[test]
    fn a_card_counts_only_its_own_memory() {
        let error = fit_glm(Kind::Discrete, [24 << 10, 110 << 10, 250 << 10]).unwrap_err();
        assert!(error.contains("--device cpu; otherwise use a file with at most 22."), "{error}");
    }
}
