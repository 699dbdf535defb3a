//! A [`Driver`] whose commands a test can watch, change or fail.

use ettin_ops::Result;

use super::{Driver, Place, Profile};
use crate::{Command, Region};

/// Another driver's memory, with a function in place of its [`Driver::execute`].
pub struct Intercepted<D, F> {
    driver: D,
    execute: F,
}

impl<D, F: FnMut(&mut D, &[Command]) -> Result<()>> Intercepted<D, F> {
    /// `execute` is given `driver`, and may pass the commands on.
    pub fn new(driver: D, execute: F) -> Self {
        Self { driver, execute }
    }
}

impl<D: Driver, F: FnMut(&mut D, &[Command]) -> Result<()> + Send> Driver for Intercepted<D, F> {
    fn profile(&self) -> &Profile {
        self.driver.profile()
    }

    fn allocate(&mut self, bytes: usize, place: Place, what: &'static str) -> Result<Region> {
        self.driver.allocate(bytes, place, what)
    }

    fn free(&mut self, allocation: Region) {
        self.driver.free(allocation);
    }

    fn mapped(&mut self, region: Region) -> &mut [u8] {
        self.driver.mapped(region)
    }

    fn upload(&mut self, to: Region, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        self.driver.upload(to, fill)
    }

    fn execute(&mut self, commands: &[Command]) -> Result<()> {
        (self.execute)(&mut self.driver, commands)
    }
}
