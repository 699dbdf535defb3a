//! A check of the kernels on the user's own GPU, whose subgroups and matrices no software driver has.

use ettin_ops::conformance::{Report, check_only};
use ettin_ops::{DeviceError, Precision, Result};

use crate::{Driver, Matrices, Settings, Vulkan};

/// The starts of the names of some quick cases, for products, experts, the delta rule, attention and the indexer.
const CASES: [&str; 6] = [
    "Q4_K, ",
    "EXL3 4 mul1, ",
    "experts, many",
    "delta rule, Tiled",
    "attend Earlier, 1 x 8",
    "index Mean(Halves), 4",
];

/// From the fastest to the plainest.
#[derive(Clone, Copy)]
enum Level {
    Matrices,
    PortableAttention,
    Portable,
}

/// Opens a device with the fastest kernels that agree with the reference. Unless that is all of them, it also
/// returns a warning.
pub fn open_checked(
    settings: &Settings,
    precision: Precision,
    open: impl Fn(&Settings) -> Result<Box<dyn Driver>>,
) -> Result<(Vulkan, Option<String>)> {
    let device = |level, precision| {
        let matrices = if matches!(level, Level::Portable) { Matrices::None } else { settings.matrices };
        let device = Vulkan::new(open(&Settings { matrices, ..settings.clone() })?, precision);
        Ok::<_, DeviceError>(if matches!(level, Level::PortableAttention) {
            device.with_portable_attention()
        } else {
            device
        })
    };
    let levels = [
        (Level::Matrices, "every kernel"),
        (Level::PortableAttention, "the slower portable attention"),
        (Level::Portable, "the slower portable kernels"),
    ];
    // The first level whose results are right, though their last bits depend on the batch.
    let (mut cause, mut unrepeatable) = (None, None);
    for (level, kernels) in levels {
        let wanted = |name: &str| CASES.iter().any(|case| name.starts_with(case));
        let Report { failures, unrepeatable: varying, .. } =
            check_only(&mut device(level, Precision::Fast)?, Precision::Fast, &wanted);
        if failures.is_empty() {
            let warning =
                cause.map(|cause| format!("the GPU fails a check ({cause}), so {kernels} will run"));
            return Ok((device(level, precision)?, warning));
        }
        unrepeatable = unrepeatable.or((varying == failures.len()).then_some(level));
        cause = cause.or(failures.into_iter().next());
    }
    let cause = cause.expect("every level failed");
    match unrepeatable {
        Some(level) => Ok((
            device(level, precision)?,
            Some(format!("the GPU's results may not be repeatable ({cause})")),
        )),
        None => Err(DeviceError::Unsupported(format!(
            "the GPU fails a check at start ({cause}); if its memory is not full, update its driver or use \
             --device cpu, and please report the output of `ettin doctor`"
        ))),
    }
}
