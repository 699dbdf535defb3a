//! The part of a model that one process holds, when several hold it between them.

use std::ops::Range;

use crate::{MemoryPlan, TensorBytes};

/// Which weights and states are loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Share {
    /// All.
    #[default]
    Whole,
    /// All but these layers, which never include the last. So both ends, the drafters and the tower.
    Outer(Range<usize>),
    /// Only these layers.
    Inner(Range<usize>),
}

impl Share {
    /// The layers that it has or lacks, between its two cuts. The whole model has none such.
    pub fn cut(&self) -> Range<usize> {
        match self {
            Self::Whole => 0..0,
            Self::Outer(layers) | Self::Inner(layers) => layers.clone(),
        }
    }

    /// Whether it has what belongs to this layer, or to none.
    pub fn holds(&self, layer: Option<usize>) -> bool {
        match self {
            Self::Whole => true,
            Self::Outer(lent) => layer.is_none_or(|layer| !lent.contains(&layer)),
            Self::Inner(own) => layer.is_some_and(|layer| own.contains(&layer)),
        }
    }
}

impl MemoryPlan {
    /// This plan of a whole model, cut down to a share. Its layers' weights have the sizes `layer_bytes`.
    pub(crate) fn of_share(mut self, share: Share, layer_bytes: &[usize]) -> Self {
        let sum = |layers: &Range<usize>| layer_bytes[layers.clone()].iter().sum::<usize>();
        match &share {
            Share::Whole => {}
            Share::Outer(lent) => self.tensors.resident -= sum(lent),
            Share::Inner(own) => self.tensors = TensorBytes { resident: sum(own), ..TensorBytes::default() },
        }
        let states = self.states.into_iter().zip(self.state_layers);
        (self.states, self.state_layers) = states.filter(|&(_, layer)| share.holds(layer)).unzip();
        Self { share, ..self }
    }
}
