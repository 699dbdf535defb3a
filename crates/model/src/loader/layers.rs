//! Tells the model's layers apart, so that each one's size is known and a share can leave some out.

use super::{Destination, Loader};
use crate::{Part, Result};

impl<'a> Loader<'a> {
    /// Loads each of the spec's layers.
    pub fn layers<T>(&mut self, mut load: impl FnMut(&mut Self, usize) -> Result<T>) -> Result<Vec<T>> {
        (0..self.spec.layers.len()).map(|layer| self.in_layer(layer, |loader| load(loader, layer))).collect()
    }

    /// Runs `load` on what belongs to `layer`. A drafter's layers are not the model's.
    pub fn in_layer<T>(&mut self, layer: usize, load: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.part != Part::Language {
            return load(self);
        }
        let before = self.resident_bytes();
        self.enter(Some(layer));
        let loaded = load(self);
        self.enter(None);
        self.layer_bytes[layer] += self.resident_bytes() - before;
        loaded
    }

    fn enter(&mut self, layer: Option<usize>) {
        self.layer = layer;
        let is_loading = self.is_loading();
        self.tensors.iter_mut().for_each(|from| from.loading = is_loading);
    }

    fn resident_bytes(&self) -> usize {
        let of_files = self.tensors.as_ref().map(|from| from.bytes);
        of_files.or(self.random.as_ref().map(|random| random.bytes)).map_or(0, |bytes| bytes.resident)
    }

    /// Whether what is asked for now goes to a device.
    pub(super) fn is_loading(&self) -> bool {
        self.destination.as_ref().is_some_and(|to| to.share.holds(self.layer))
    }

    /// That device, if so.
    pub(super) fn taker(&mut self) -> Option<&mut Destination<'a>> {
        self.destination.as_mut().filter(|to| to.share.holds(self.layer))
    }
}
