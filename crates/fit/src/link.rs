//! What joins devices, and what a step costs on it.

use ettin_model::ModelSpec;
use serde::Serialize;

use crate::{Result, names};

/// What a round trip of two ranks over TCP on loopback took besides their work, halved: MPI, the system's
/// network stack, and waking a rank. From `docs/performance.md`.
const HOP_SECONDS: f64 = 550e-6;

/// What joins devices. Its rate is the nominal one, and its delay an estimate.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Link {
    /// Its name.
    pub name: &'static str,
    /// Bytes a second.
    pub bandwidth: f64,
    /// Seconds for a message: ettin's own, which are measured, and a guess at the hardware's.
    pub delay: f64,
}

impl Link {
    /// The known ones. The first is the default.
    pub const ALL: [Self; 6] = [
        Self { name: "pcie", bandwidth: 32e9, delay: HOP_SECONDS },
        Self { name: "nvlink", bandwidth: 450e9, delay: HOP_SECONDS },
        Self { name: "usb4", bandwidth: 2.5e9, delay: HOP_SECONDS + 50e-6 },
        Self { name: "10gbe", bandwidth: 1.25e9, delay: HOP_SECONDS + 50e-6 },
        Self { name: "2.5gbe", bandwidth: 0.3125e9, delay: HOP_SECONDS + 100e-6 },
        Self { name: "1gbe", bandwidth: 0.125e9, delay: HOP_SECONDS + 150e-6 },
    ];

    /// The one with this name.
    pub fn named(name: &str) -> Result<Self> {
        names::find("link", name, Self::ALL, |link| vec![link.name.to_owned()])
    }

    /// The time of one of a crossing's hops.
    pub(crate) fn hop_seconds(&self, crossing: Crossing) -> f64 {
        if crossing.hops == 0 { 0.0 } else { self.delay + crossing.bytes as f64 / self.bandwidth }
    }
}

/// A step's one round trip through the devices. A test holds it to what `ettin bench` counts.
#[derive(Clone, Copy, Debug)]
pub struct Crossing {
    /// Messages, one after the other.
    pub hops: usize,
    /// The size of each.
    pub bytes: usize,
}

impl Crossing {
    /// For a step of so many rows.
    pub fn of(spec: &ModelSpec, devices: usize, rows: usize) -> Self {
        Self { hops: if devices > 1 { devices } else { 0 }, bytes: rows * spec.residual_bytes() }
    }
}
