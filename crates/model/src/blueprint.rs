//! A model's checked files, before any weight is read.

use ettin_formats::Checkpoint;

use crate::loader::{Checked, Companions, Loader, Origin};
use crate::{
    DraftFiles, Error, MemoryPlan, ModelSpec, Options, RandomWeights, Result, Share, TensorBytes, TowerFiles,
};

/// A checkpoint whose every tensor has a place in its architecture. Making one allocates little.
pub struct Blueprint<'a> {
    pub(crate) origin: Origin<'a>,
    pub(crate) companions: Companions<'a>,
    spec: ModelSpec,
    parameters: usize,
    bytes: TensorBytes,
    layer_bytes: Vec<usize>,
}

impl<'a> Blueprint<'a> {
    /// Reads the settings, and checks the name, shape and type of every tensor against them.
    pub fn new(checkpoint: &'a Checkpoint) -> Result<Self> {
        Self::checked(Origin::Files(checkpoint), Companions::default(), ModelSpec::read(checkpoint)?)
    }

    /// A model of this shape without files, whose replies are noise.
    pub fn random(spec: ModelSpec, formats: RandomWeights) -> Result<Self> {
        Self::checked(Origin::Random(formats), Companions::default(), spec)
    }

    /// The same model with these drafters, whose every tensor is checked too.
    pub fn with_drafters(&self, files: &'a [DraftFiles]) -> Result<Self> {
        let drafters = files.iter().map(|files| files.spec().clone()).collect();
        Self::checked(
            self.origin,
            Companions { drafters: files, ..self.companions },
            ModelSpec { drafters, ..self.spec.clone() },
        )
    }

    /// The same model with this vision tower, whose every tensor is checked too.
    pub fn with_tower(&self, files: &'a TowerFiles) -> Result<Self> {
        let spec = ModelSpec { tower: Some(files.spec().clone()), ..self.spec.clone() };
        Self::checked(self.origin, Companions { tower: Some(files), ..self.companions }, spec)
    }

    fn checked(origin: Origin<'a>, companions: Companions<'a>, spec: ModelSpec) -> Result<Self> {
        let Checked { parameters, bytes, layer_bytes } = Loader::check(origin, companions, &spec)?;
        Ok(Self { origin, companions, spec, parameters, bytes, layer_bytes })
    }

    /// The model's shape.
    pub fn spec(&self) -> &ModelSpec {
        &self.spec
    }

    /// The language model's weights, without padding, and with a tied table counted once.
    pub fn parameters(&self) -> usize {
        self.parameters
    }

    /// The sizes of the tensors, with those that are not loaded.
    pub fn bytes(&self) -> TensorBytes {
        self.bytes
    }

    /// Each layer's part of the resident weights.
    pub(crate) fn layer_bytes(&self) -> &[usize] {
        &self.layer_bytes
    }

    /// The same as [`Self::plan`], for a share of the model.
    pub(crate) fn plan_share(&self, options: &Options, share: Share) -> Result<MemoryPlan> {
        if let Share::Outer(layers) | Share::Inner(layers) = &share
            && (layers.is_empty() || layers.end >= self.spec.layers.len())
        {
            return Err(Error::Invalid(format!("the model cannot be cut around layers {layers:?}")));
        }
        Ok(self.plan(options)?.of_share(share, &self.layer_bytes))
    }

    /// The memory that loading with `options` takes.
    pub fn plan(&self, options: &Options) -> Result<MemoryPlan> {
        MemoryPlan::new(&self.spec, self.bytes, options)
    }
}
