//! Recurrent state, and the operations that carry it.

mod convolve;
mod delta;

use ettin_ops::{Result, State, StateShape};

use crate::memory::{Disjoint, Memory};

/// Every recurrent state, as `[slot, values]`.
#[derive(Default)]
pub struct States(Vec<(StateShape, Memory)>);

impl States {
    pub fn alloc(&mut self, shape: StateShape) -> Result<()> {
        self.0.push((shape, Memory::dense(shape.bytes(), "recurrent state")?));
        Ok(())
    }

    pub fn copy_slot(&mut self, from: usize, to: usize) {
        for (StateShape { len, .. }, memory) in &mut self.0 {
            memory.floats_mut().copy_within(from * *len..(from + 1) * *len, to * *len);
        }
    }

    /// The values in a slot, and all slots.
    fn slots(&mut self, state: State) -> (usize, Disjoint<'_, f32>) {
        let (shape, memory) = &mut self.0[state.0];
        (shape.len, Disjoint::new(memory.floats_mut()))
    }
}
