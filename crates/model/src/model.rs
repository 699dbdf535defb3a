//! A model on a device, and its forward pass.

use std::ops::Range;

use ettin_ops::{Batch, Device};

use crate::architectures::Network;
use crate::drafters::{Drafting, mean_of_streams};
use crate::layers::Step;
use crate::loader::{Loader, Networks};
use crate::tower::Tower;
use crate::{
    Blueprint, DraftPass, DrafterInfo, Encoding, Error, MemoryPlan, ModelSpec, Options, Result, Share,
    TensorBytes,
};

/// A model on a device.
pub struct Model {
    spec: ModelSpec,
    plan: MemoryPlan,
    device: Box<dyn Device>,
    network: Box<dyn Network>,
    drafting: Drafting,
    tower: Option<Tower>,
}

impl Model {
    /// Hands the weights to `device`, and allocates what the plan for `options` lists.
    pub fn load(blueprint: &Blueprint, options: &Options, device: Box<dyn Device>) -> Result<Self> {
        Self::load_reporting(blueprint, options, device, &|_| {})
    }

    /// The same, and tells `on_progress` what share of the weights it has come to.
    pub fn load_reporting(
        blueprint: &Blueprint,
        options: &Options,
        device: Box<dyn Device>,
        on_progress: &dyn Fn(f32),
    ) -> Result<Self> {
        Self::load_share(blueprint, options, Share::Whole, device, on_progress)
    }

    /// The same for a share of the model. The other weights are not read.
    pub fn load_share(
        blueprint: &Blueprint,
        options: &Options,
        share: Share,
        mut device: Box<dyn Device>,
        on_progress: &dyn Fn(f32),
    ) -> Result<Self> {
        let (spec, plan) = (blueprint.spec().clone(), blueprint.plan_share(options, share)?);
        let (TensorBytes { resident, embedding, drafting, tower, .. }, done) =
            (plan.tensors, std::cell::Cell::new(0));
        let on_weight = |bytes| {
            on_progress((done.get() as f32 / (resident + embedding + drafting + tower) as f32).min(1.0));
            done.set(done.get() + bytes);
        };
        let Networks { language: network, drafting, tower } =
            Loader::load(blueprint.origin, blueprint.companions, &spec, &plan, device.as_mut(), &on_weight)?;
        Ok(Self { spec, plan, device, network, drafting, tower })
    }

    /// The model's shape.
    pub fn spec(&self) -> &ModelSpec {
        &self.spec
    }

    /// What was allocated.
    pub fn plan(&self) -> &MemoryPlan {
        &self.plan
    }

    /// The device, for moving pages and slots.
    pub fn device(&mut self) -> &mut dyn Device {
        self.device.as_mut()
    }

    /// Runs a batch through the whole model, and lends the logits of its wanted rows.
    pub fn forward(&mut self, batch: &Batch) -> Result<&[f32]> {
        self.forward_layers(batch, 0..self.spec.layers.len(), None)
    }

    /// The same, and fills `features` with every row's hidden states for the drafters.
    pub fn forward_tapped(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        self.forward_rest(batch, 0, None, &[], features)
    }

    /// Runs a batch through some layers before the last, or through none, from `residual` or else from its
    /// embeddings. Hands over the output of each that is among `taps`, averaged over its streams, and lends
    /// the residual.
    pub fn forward_part(
        &mut self,
        batch: &Batch,
        layers: Range<usize>,
        residual: Option<&[f32]>,
        taps: &[usize],
        on_tap: &mut dyn FnMut(&[f32]),
    ) -> Result<&[f32]> {
        self.check(batch)?;
        self.check_held(&layers, self.spec.layers.len() - 1, residual.is_none())?;
        let mut step = Step::begin(self.device.as_mut(), batch)?;
        enter(&mut step, self.network.as_ref(), residual)?;
        for index in layers {
            self.network.layer(&mut step, index)?;
            if taps.contains(&index) {
                // With streams, this buffer is idle between layers.
                let (residual, spare) = (self.network.residual(), self.network.ends().hidden.buffer());
                let mean = mean_of_streams(&mut step, self.spec.residual.streams(), residual, spare)?;
                on_tap(step.device.read(mean)?);
            }
        }
        Ok(self.device.read(self.network.residual())?)
    }

    /// Ends what [`Self::forward_part`] began, from layer `first`, as [`Self::forward_tapped`] would. `tapped`
    /// is all that it handed over, in order, in any number of pieces that hold whole outputs.
    pub fn forward_rest(
        &mut self,
        batch: &Batch,
        first: usize,
        residual: Option<&[f32]>,
        tapped: &[&[f32]],
        features: &mut Vec<f32>,
    ) -> Result<&[f32]> {
        let layers = first..self.spec.layers.len();
        self.check(batch)?;
        self.check_held(&layers, layers.end, true)?;
        let Some(taps) = &self.drafting.taps else { return self.forward_layers(batch, layers, residual) };
        let mut step = Step::begin(self.device.as_mut(), batch)?;
        enter(&mut step, self.network.as_ref(), residual)?;
        let logits = taps.run(&mut step, self.network.as_mut(), first)?;
        taps.gather(&mut step, first, tapped, features)?;
        Ok(logits.map_or(Ok(&[][..]), |logits| self.device.read(logits))?)
    }

    /// Its drafters, in the order that [`DraftPass::drafter`] counts them.
    pub fn drafters(&self) -> Vec<DrafterInfo> {
        self.drafting.drafters.iter().map(|drafter| drafter.info()).collect()
    }

    /// Runs one pass of a drafter.
    pub fn draft(&mut self, pass: DraftPass) -> Result<()> {
        self.check(pass.batch)?;
        let unknown = || Error::Invalid(format!("there is no drafter {}", pass.drafter));
        self.drafting.drafters.get_mut(pass.drafter).ok_or_else(unknown)?.run(self.device.as_mut(), pass)
    }

    /// Takes an image a little further through the vision tower, and says whether it is through. Steps may come
    /// in between, but beginning another image spoils this one.
    pub fn encode(&mut self, encoding: &mut Encoding) -> Result<bool> {
        let tower =
            self.tower.as_mut().ok_or_else(|| Error::Invalid("the model has no vision tower".to_owned()))?;
        tower.advance(self.device.as_mut(), encoding)
    }

    fn check(&self, batch: &Batch) -> Result<()> {
        let (rows, wanted_rows) = (batch.rows().len(), batch.wanted().count());
        if !(1..=self.plan.step_rows).contains(&rows) || wanted_rows > self.plan.wanted_rows {
            return Err(Error::Invalid(format!(
                "a step of {rows} rows, {wanted_rows} wanted, is outside the plan"
            )));
        }
        Ok(())
    }

    /// Checks that `layers` stop by `end` and are loaded, as are the model's ends if it `needs_ends`.
    fn check_held(&self, layers: &Range<usize>, end: usize, needs_ends: bool) -> Result<()> {
        let mut needed = layers.clone().map(Some).chain(needs_ends.then_some(None));
        if layers.end > end || !needed.all(|layer| self.plan.share.holds(layer)) {
            return Err(Error::Invalid(format!("the model has no layers {layers:?}")));
        }
        Ok(())
    }

    /// Runs a batch through some layers, starting from `residual` if given and from the batch's
    /// embeddings if not. If they include the last layer it lends the wanted rows' logits, and otherwise
    /// every row's residual, with all its streams.
    pub fn forward_layers(
        &mut self,
        batch: &Batch,
        layers: Range<usize>,
        residual: Option<&[f32]>,
    ) -> Result<&[f32]> {
        self.check(batch)?;
        let is_final = layers.end == self.spec.layers.len();
        if layers.is_empty() {
            return Err(Error::Invalid(format!("the model has no layers {layers:?}")));
        }
        self.check_held(&layers, self.spec.layers.len(), residual.is_none())?;

        let mut step = Step::begin(self.device.as_mut(), batch)?;
        enter(&mut step, self.network.as_ref(), residual)?;
        for index in layers {
            self.network.layer(&mut step, index)?;
        }
        if is_final && step.wanted_rows == 0 {
            self.device.finish()?;
            return Ok(&[]);
        }
        let result = if is_final { self.network.logits(&mut step)? } else { self.network.residual() };
        Ok(self.device.read(result)?)
    }
}

/// Fills the residual with these values, or else from the batch's inputs.
fn enter(step: &mut Step, network: &dyn Network, residual: Option<&[f32]>) -> Result<()> {
    match residual {
        Some(values) => Ok(step.device.write(network.residual(), values)?),
        None => network.embed(step),
    }
}
