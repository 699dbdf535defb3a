//! One kernel's arguments, and the memory that they stand for.

use super::{ARGUMENT_WORDS, Command, Cost, Order, Region};
use crate::Kernel;

/// The most regions that a dispatch may declare.
const MAX_ACCESSES: usize = 16;

/// A command under construction. Its arguments go in the order of the shader's push constants, and an
/// address can only be passed by declaring how it is used.
#[derive(Clone, Copy)]
pub struct Dispatch {
    pub(super) command: Command,
    words: usize,
    /// Each region, and whether it is written.
    accesses: [(Region, bool); MAX_ACCESSES],
    declared: usize,
    cost: Option<Cost>,
    /// Rows that it writes whole, and that a further part could take from its workgroups.
    pub output: Option<Region>,
    /// Whether it is a further part of the job before it.
    pub continues: bool,
}

impl Dispatch {
    pub fn new(kernel: Kernel, groups: [usize; 3]) -> Self {
        let groups = groups.map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        let command = Command {
            kernel,
            groups,
            arguments: [0; ARGUMENT_WORDS],
            order: Order::Free,
            seconds: 0.0,
            bytes: 0,
            weights: 0,
            matrix_products: 0,
        };
        Self {
            command,
            words: 0,
            accesses: Default::default(),
            declared: 0,
            cost: None,
            output: None,
            continues: false,
        }
    }

    pub fn word(mut self, value: usize) -> Self {
        self.command.arguments[self.words] = u32::try_from(value).expect("an argument fits 32 bits");
        self.words += 1;
        self
    }

    pub fn float(self, value: f32) -> Self {
        self.word(value.to_bits() as usize)
    }

    /// Passes a region that is read, or a table that stands for the memory that is read through it.
    pub fn read(self, region: Region) -> Self {
        self.pointer(region, false)
    }

    /// Likewise for one that is written, and perhaps read too.
    pub fn write(self, region: Region) -> Self {
        self.pointer(region, true)
    }

    /// Passes a region that is read, or null.
    pub fn read_if(self, region: Option<Region>) -> Self {
        self.read(region.unwrap_or_default())
    }

    /// Passes a region that is written, or null.
    pub fn write_if(self, region: Option<Region>) -> Self {
        self.write(region.unwrap_or_default())
    }

    pub fn leaves(self, output: Option<Region>) -> Self {
        Self { output, ..self }
    }

    pub fn kernel(&self) -> Kernel {
        self.command.kernel
    }

    pub fn set_kernel(&mut self, kernel: Kernel) {
        self.command.kernel = kernel;
    }

    pub fn decodes(mut self, weights: usize) -> Self {
        self.command.weights = weights;
        self
    }

    /// Without this, a dispatch costs the traffic of its regions.
    pub fn cost(self, cost: Cost) -> Self {
        Self { cost: Some(cost), ..self }
    }

    fn pointer(mut self, region: Region, written: bool) -> Self {
        if region.len > 0 {
            self.accesses[self.declared] = (region, written);
            self.declared += 1;
        }
        self.words = self.words.next_multiple_of(2);
        self.word(region.address as u32 as usize).word((region.address >> 32) as usize)
    }

    pub(super) fn accesses(&self) -> &[(Region, bool)] {
        &self.accesses[..self.declared]
    }

    pub fn groups(&self) -> [u32; 3] {
        self.command.groups
    }

    pub fn conflicts(&self, other: &Self) -> bool {
        races(self.accesses(), other.accesses())
    }

    /// Whether the two could be jobs of one dispatch, if they did not conflict.
    pub fn can_join(&self, other: &Self) -> bool {
        let shape = |command: &Command| (command.kernel.with_extras(0), command.groups[0], command.groups[2]);
        self.is_job() && shape(&self.command) == shape(&other.command)
    }

    pub fn is_job(&self) -> bool {
        self.command.kernel.shader.takes_jobs()
    }

    /// Its entry in a table of jobs.
    pub fn arguments(&self) -> &[u8] {
        bytemuck::cast_slice(&self.command.arguments)
    }

    pub(super) fn total_cost(&self) -> Cost {
        let traffic =
            || Cost { bytes: self.accesses().iter().map(|(region, _)| region.len).sum(), ..Cost::default() };
        self.cost.unwrap_or_else(traffic)
    }

    pub fn seconds(&self) -> f32 {
        /// What the smallest dispatch takes.
        const LAUNCH_SECONDS: f32 = 1e-5;
        LAUNCH_SECONDS + self.total_cost().seconds()
    }
}

pub(super) fn races(some: &[(Region, bool)], others: &[(Region, bool)]) -> bool {
    some.iter().any(|&(region, written)| {
        others.iter().any(|&(other, is_written)| (written || is_written) && region.overlaps(other))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Shader;

    #[test]
    fn addresses_are_aligned_as_in_a_shader() {
        let dispatch = Dispatch::new(Kernel::new(Shader::ALL[0], 64, &[]), [1; 3]);
        let arguments =
            dispatch.word(7).read(Region { address: 3 << 32 | 5, len: 1 }).word(9).command.arguments;
        assert_eq!(arguments[..5], [7, 0, 5, 3, 9]);
    }
}
