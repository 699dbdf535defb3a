//! The one place that sizes a model's memory.

use ettin_ops::{CacheShape, CacheType, PAGE_TOKENS, Reach, Unit, Workspace};

use crate::loader::Loader;
use crate::{
    Capacity, DrafterSpec, Error, FEATURE_BACKLOG, FeedForwardSpec, ModelSpec, Result, Rows, Scratch, Share,
    State, TensorBytes,
};

/// The longest context. Beyond it, f32 cannot tell positions apart.
pub const MAX_CONTEXT_LEN: usize = 1 << 24;

/// Rows in a step by default: enough for prefill to be bound by arithmetic, not by reading weights.
const STEP_ROWS: usize = 512;

/// The same for a model with experts, each of which sees only a small share of the rows.
const EXPERT_STEP_ROWS: usize = 2048;

/// A wide dense model takes fewer rows in a step, so that its activations stay under this size.
const ACTIVATION_BYTES: usize = 64 << 20;

/// What a user or a command chooses about memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Tokens in each sequence. `None` is the model's own limit.
    pub context_len: Option<usize>,
    /// Tokens that the pages hold beyond one full context.
    pub spare_len: usize,
    /// Sequences that can run at once.
    pub sequences: usize,
    /// Whether their recurrent state has logs, so that they can take tokens back.
    pub logs: bool,
    /// Slots beyond the sequences' own, for copies of their rings and recurrent state.
    pub snapshots: usize,
    /// The most rows in a step. `None` chooses by the model's width.
    pub step_rows: Option<usize>,
    /// The most rows of a step whose logits are wanted.
    pub wanted_rows: usize,
    /// The storage type of keys and latents.
    pub key_type: CacheType,
    /// The storage type of values.
    pub value_type: CacheType,
    /// What the process holds besides the model, such as its code and the tokenizer.
    pub process_bytes: usize,
    /// The device's working memory.
    pub workspace: Workspace,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            context_len: None,
            spare_len: 0,
            sequences: 1,
            logs: false,
            snapshots: 0,
            step_rows: None,
            wanted_rows: 1,
            key_type: CacheType::F16,
            value_type: CacheType::F16,
            process_bytes: 0,
            workspace: Workspace::default(),
        }
    }
}

/// Every allocation of a loaded model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryPlan {
    /// Tokens in each sequence.
    pub context_len: usize,
    /// Sequences that can run at once. They have the first slots.
    pub sequences: usize,
    /// The pages and slots, and their storage types.
    pub capacity: Capacity,
    /// The most rows in a step.
    pub step_rows: usize,
    /// The most rows of a step whose logits are wanted.
    pub wanted_rows: usize,
    /// The weights, as they are stored.
    pub tensors: TensorBytes,
    /// Each buffer and its rows.
    pub buffers: Vec<(Scratch, usize)>,
    /// Rows that the host prepares for the device, or keeps for drafters.
    pub host_bytes: usize,
    /// The layers' states, in order, and then the drafters'.
    pub states: Vec<State>,
    /// The layer of the model that each belongs to, if any.
    pub state_layers: Vec<Option<usize>>,
    /// The part of the model whose weights and states it lists.
    pub share: Share,
    /// What the host holds of images.
    pub image_host_bytes: usize,
    /// What a device uses within the operations of a full step.
    pub working_bytes: usize,
    /// The hidden states of a row that drafters read.
    pub feature_width: usize,
    /// See [`Options::process_bytes`].
    pub process_bytes: usize,
}

impl MemoryPlan {
    /// Plans a model whose tensors have these sizes.
    pub fn new(spec: &ModelSpec, tensors: TensorBytes, options: &Options) -> Result<Self> {
        let context_len = options.context_len.unwrap_or(spec.context_len);
        if !(1..=MAX_CONTEXT_LEN).contains(&context_len) {
            let cause = format!("the context must be from 1 to {MAX_CONTEXT_LEN} tokens, not {context_len}");
            return Err(Error::Invalid(cause));
        }
        let capacity = Capacity {
            pages: context_len.div_ceil(PAGE_TOKENS) + options.spare_len.div_ceil(PAGE_TOKENS),
            slots: options.sequences + options.snapshots,
            logs: if options.logs { options.sequences } else { 0 },
            key_type: options.key_type,
            value_type: options.value_type,
        };
        let needs = Loader::needs(spec, capacity)?;

        let row_widths =
            needs.buffers.iter().filter(|buffer| buffer.rows == Rows::Step).map(|buffer| buffer.width);
        let projected = needs.buffers.iter().filter(|buffer| buffer.rows != Rows::Wanted);
        let widest = projected.map(|buffer| buffer.width).max().unwrap_or(0);
        let row_bytes = row_widths.sum::<usize>() * size_of::<f32>();
        let step_rows = options.step_rows.unwrap_or_else(|| default_step_rows(spec, row_bytes));
        let step_rows = step_rows.min(context_len * options.sequences).max(1);
        let wanted_rows = options.wanted_rows.clamp(1, step_rows);

        let feature_rows = step_rows + options.sequences * FEATURE_BACKLOG + options.snapshots;
        let with_rows = |buffer: Scratch| match buffer.rows {
            Rows::Step => (buffer, step_rows),
            Rows::Wanted => (buffer, wanted_rows),
            Rows::Image(rows) => (buffer, rows),
        };
        Ok(Self {
            context_len,
            sequences: options.sequences,
            capacity,
            step_rows,
            wanted_rows,
            tensors,
            working_bytes: working_bytes(spec, options.workspace, widest, step_rows),
            feature_width: needs.feature_width,
            process_bytes: options.process_bytes,
            buffers: needs.buffers.into_iter().map(with_rows).collect(),
            host_bytes: (needs.host_width * step_rows + needs.feature_width * feature_rows)
                * size_of::<f32>(),
            states: needs.states,
            state_layers: needs.state_layers,
            share: Share::Whole,
            image_host_bytes: needs.image_host_bytes,
        })
    }

    /// The size of the buffers and of the states that are the vision tower's, or else of the others.
    fn sizes(&self, of_tower: bool) -> [usize; 2] {
        let buffers =
            self.buffers.iter().filter(|(buffer, _)| matches!(buffer.rows, Rows::Image(_)) == of_tower);
        let states = self.states.iter().filter(|state| {
            matches!(state, State::Cache(CacheShape { reach: Reach::Transient { .. }, .. })) == of_tower
        });
        [
            buffers.map(|(buffer, rows)| buffer.width * rows * size_of::<f32>()).sum(),
            states.map(State::bytes).fold(0, usize::saturating_add),
        ]
    }

    /// The size of the activations and logits.
    pub fn buffer_bytes(&self) -> usize {
        self.sizes(false)[0] + self.host_bytes
    }

    /// The size of the layers' states with the context full.
    pub fn state_bytes(&self) -> usize {
        self.sizes(false)[1]
    }

    /// The vision tower's weights, and all that it needs for the largest image.
    pub fn vision_bytes(&self) -> usize {
        self.sizes(true).into_iter().fold(self.tensors.tower + self.image_host_bytes, usize::saturating_add)
    }

    /// The size of one page or one slot, over all layers.
    pub fn unit_bytes(&self, unit: Unit) -> usize {
        self.states.iter().map(|state| state.unit_bytes(unit)).sum()
    }

    /// Everything that is resident with the context full. Tables that stay in their files are not.
    pub fn total_bytes(&self) -> usize {
        let step_bytes = self.buffer_bytes() + self.working_bytes;
        let parts = [
            self.tensors.resident,
            self.state_bytes(),
            step_bytes,
            self.tensors.drafting,
            self.vision_bytes(),
            self.process_bytes,
        ];
        parts.into_iter().fold(0, usize::saturating_add)
    }

    /// Whether a sequence has state that cannot be cut back, so that going back takes a snapshot.
    pub fn uses_slots(&self) -> bool {
        self.states.iter().any(State::uses_slots)
    }
}

/// A projection's narrowed input; and the experts' input and results, in f32.
fn working_bytes(spec: &ModelSpec, workspace: Workspace, widest: usize, step_rows: usize) -> usize {
    let models = spec
        .drafters
        .iter()
        .filter_map(|drafter| if let DrafterSpec::Model(spec) = drafter { Some(spec) } else { None });
    let expert_bytes = spec.layers.iter().chain(models.flat_map(|model| &model.layers)).map(|layer| {
        match layer.feed_forward {
            FeedForwardSpec::Dense(_) => 0,
            FeedForwardSpec::Experts(experts) => {
                let routed_rows = workspace.routed_rows.min(workspace.rows.min(step_rows) * experts.chosen);
                let values =
                    step_rows * spec.hidden_size + routed_rows * (2 * experts.width + spec.hidden_size);
                values * size_of::<f32>() + routed_rows * spec.hidden_size * workspace.routed_input_bytes
            }
        }
    });
    let input_bytes = workspace.rows.min(step_rows) * widest * workspace.input_bytes;
    workspace.fixed_bytes + input_bytes + expert_bytes.max().unwrap_or(0)
}

/// Whole pages where possible, which also suits the kernels' tiles.
fn default_step_rows(spec: &ModelSpec, row_bytes: usize) -> usize {
    if spec.has_experts() {
        return EXPERT_STEP_ROWS;
    }
    let rows = (ACTIVATION_BYTES / row_bytes).min(STEP_ROWS);
    if rows < PAGE_TOKENS { rows } else { rows - rows % PAGE_TOKENS }
}
