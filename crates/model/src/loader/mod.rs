//! Gives layers their weights, buffers and state. An architecture's `load` runs three times: on the spec
//! alone, to learn what it needs; with the files, to check every name and shape; and with a device.

mod drafters;
mod layers;
mod memory;
mod random;
mod tower;
mod weights;

use std::collections::HashMap;

use ettin_formats::Checkpoint;
use ettin_ops::{Buffer, Device, Rope, Usage, Weight};
pub(crate) use memory::Needs;
use random::Generator;
pub use random::RandomWeights;

use crate::architectures::{Architecture, Network};
use crate::drafters::{DraftFiles, Drafting, Taps};
use crate::layers::Ends;
use crate::names::Name;
use crate::tensors::Tensors;
use crate::tower::Tower;
use crate::{Capacity, Listed, MemoryPlan, ModelSpec, Part, Result, Share, State, TensorBytes, TowerFiles};

/// The handle given out without a device. No device ever sees it.
const UNLOADED: usize = usize::MAX;

/// Where a model's weights come from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Files(&'a Checkpoint),
    Random(RandomWeights),
}

/// The files of what runs beside a model.
#[derive(Clone, Copy, Default)]
pub(crate) struct Companions<'a> {
    pub drafters: &'a [DraftFiles],
    pub tower: Option<&'a TowerFiles>,
}

/// All that runs on a device.
pub(crate) struct Networks {
    pub language: Box<dyn Network>,
    pub drafting: Drafting,
    pub tower: Option<Tower>,
}

/// A device, and its handles for the plan's buffers and states, in their order.
struct Destination<'a> {
    device: &'a mut dyn Device,
    /// Is told the size of each weight that the device is about to take.
    on_weight: &'a dyn Fn(usize),
    step_rows: usize,
    buffers: Vec<Buffer>,
    states: std::vec::IntoIter<usize>,
    share: &'a Share,
}

/// What [`Loader::check`] counts.
pub(crate) struct Checked {
    pub parameters: usize,
    pub bytes: TensorBytes,
    /// Each layer's part of the resident weights.
    pub layer_bytes: Vec<usize>,
}

pub(crate) struct Loader<'a> {
    pub spec: &'a ModelSpec,
    pub capacity: Capacity,
    /// The spec's rotary embeddings.
    pub ropes: Vec<Rope>,
    needs: Needs,
    /// For each buffer that is needed, whether a layer is using it.
    in_use: Vec<bool>,
    tensors: Option<Tensors<'a>>,
    /// In place of `tensors`.
    random: Option<Generator>,
    destination: Option<Destination<'a>>,
    /// While a drafter that has none of its own is loaded: the model's embedding table and head.
    pub ends: Option<Ends>,
    /// That drafter's matrices. One that is asked for again is shared.
    matrices: HashMap<Name, Weight>,
    /// The weights that were asked for, if a list is wanted, and whose the next one is.
    listed: Option<Vec<Listed>>,
    part: Part,
    /// The model's layer that is being loaded, and each one's resident weights so far.
    layer: Option<usize>,
    layer_bytes: Vec<usize>,
}

impl<'a> Loader<'a> {
    fn new(spec: &'a ModelSpec, capacity: Capacity) -> Self {
        let (ropes, needs) = (vec![Rope(UNLOADED); spec.ropes.len()], Needs::default());
        Self {
            spec,
            capacity,
            ropes,
            needs,
            in_use: Vec::new(),
            tensors: None,
            random: None,
            destination: None,
            ends: None,
            matrices: HashMap::new(),
            listed: None,
            part: Part::Language,
            layer: None,
            layer_bytes: vec![0; spec.layers.len()],
        }
    }

    fn reading(self, origin: Origin<'a>) -> Self {
        match origin {
            Origin::Files(files) => Self { tensors: Some(Tensors::new(files, self.is_loading())), ..self },
            Origin::Random(formats) => Self { random: Some(Generator::new(formats)), ..self },
        }
    }

    /// The model's network and its companions, which are read from `files` if there are any.
    fn networks(&mut self, files: Companions<'a>) -> Result<Networks> {
        // First, so that no layer shares their buffers.
        let taps = Taps::load(self);
        let language = (Architecture::of(self.spec)?.load)(self)?;
        self.part = Part::Tower;
        let tower = self.tower(files.tower)?;
        self.part = Part::Heads;
        let drafting = Drafting::load(self, taps, language.ends(), files.drafters)?;
        Ok(Networks { language, drafting, tower })
    }

    /// The buffers and states that the layers of `spec` ask for.
    pub fn needs(spec: &'a ModelSpec, capacity: Capacity) -> Result<Needs> {
        let mut loader = Self::new(spec, capacity);
        loader.networks(Companions::default())?;
        Ok(loader.needs)
    }

    /// The weights that they ask for.
    pub fn list(spec: &'a ModelSpec) -> Result<Vec<Listed>> {
        let mut loader = Self { listed: Some(Vec::new()), ..Self::new(spec, Capacity::NONE) };
        loader.networks(Companions::default())?;
        Ok(loader.listed.unwrap_or_default())
    }

    fn note(&mut self, name: Name, count: usize, shape: [usize; 2], usage: Option<Usage>) {
        let (part, (name, layer)) = (self.part, name.parts());
        self.listed
            .iter_mut()
            .for_each(|listed| listed.push(Listed { part, name, layer, count, shape, usage }));
    }

    /// Finds a place for every tensor, and returns the number of weights and their sizes.
    pub fn check(origin: Origin<'a>, files: Companions<'a>, spec: &'a ModelSpec) -> Result<Checked> {
        let architecture = Architecture::of(spec)?;
        let mut loader = Self::new(spec, Capacity::NONE).reading(origin);
        loader.networks(files)?;
        let layer_bytes = loader.layer_bytes;
        if let Some(Generator { parameters, bytes, .. }) = loader.random {
            return Ok(Checked { parameters, bytes, layer_bytes });
        }
        let mut tensors = loader.tensors.expect("the tensors that the loader was given");
        tensors.settle(architecture, spec)?;
        Ok(Checked { parameters: tensors.parameters, bytes: tensors.bytes, layer_bytes })
    }

    /// Allocates the plan first, so that a context that is too large fails before the weights are read.
    pub fn load(
        origin: Origin<'a>,
        files: Companions<'a>,
        spec: &'a ModelSpec,
        plan: &'a MemoryPlan,
        device: &'a mut dyn Device,
        on_weight: &'a dyn Fn(usize),
    ) -> Result<Networks> {
        let states = plan.states.iter().map(|&state| {
            Ok(match state {
                State::Cache(shape) => device.alloc_cache(shape)?.0,
                State::Index(shape) => device.alloc_index(shape)?.0,
                State::Recurrent(shape) => device.alloc_state(shape)?.0,
            })
        });
        let states = states.collect::<Result<Vec<_>>>()?.into_iter();
        let buffers = plan.buffers.iter().map(|&(scratch, rows)| device.alloc_buffer(rows, scratch.width));
        let buffers = buffers.collect::<Result<_, _>>()?;
        let ropes = spec.ropes.iter().map(|rope| device.load_rope(rope)).collect::<Result<_, _>>()?;
        let destination = Some(Destination {
            device,
            on_weight,
            step_rows: plan.step_rows,
            buffers,
            states,
            share: &plan.share,
        });
        let loader = Self { ropes, destination, ..Self::new(spec, plan.capacity) };
        loader.reading(origin).networks(files)
    }
}
