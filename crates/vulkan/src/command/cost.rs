//! How long a dispatch may take, which keeps submits under the kernel's watchdog.

/// Operations cut their work so that no dispatch is estimated to take longer.
pub const DISPATCH_SECONDS: f32 = 0.1;

/// The work of a dispatch. Its time is estimated at about a quarter of Strix Halo's published rates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Multiply-adds in cooperative matrices.
    pub matrix_products: usize,
    /// Other multiply-adds.
    pub products: usize,
    /// Memory traffic.
    pub bytes: usize,
}

impl Cost {
    pub fn seconds(self) -> f32 {
        self.matrix_products as f32 / 5e12 + self.products as f32 / 1e12 + self.bytes as f32 / 60e9
    }

    /// How many pieces of work of this cost fit in one dispatch.
    pub fn fitting(self) -> usize {
        ((DISPATCH_SECONDS / self.seconds()) as usize).max(1)
    }
}
