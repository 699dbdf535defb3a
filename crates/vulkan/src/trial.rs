//! A check of the kernels on the user's own GPU, whose subgroups and matrices no software driver has.

use ettin_ops::conformance::check_only;
use ettin_ops::{DeviceError, Precision, Result};

use crate::{Driver, Matrices, Settings, Vulkan};

/// The starts of the names of some quick cases, which between them reach each kernel that multiplies.
const CASES: [&str; 3] = ["Q4_K, ", "EXL3 4 mul1, ", "attend Earlier, 1 x 8"];

/// Opens a device whose kernels agree with the reference. If only the portable ones do, it also returns why.
pub fn open_checked(
    settings: &Settings,
    precision: Precision,
    open: impl Fn(&Settings) -> Result<Box<dyn Driver>>,
) -> Result<(Vulkan, Option<String>)> {
    let failure = |settings: &Settings| {
        let mut device = Vulkan::new(open(settings)?, Precision::Fast);
        let report =
            check_only(&mut device, Precision::Fast, &|name| CASES.iter().any(|case| name.starts_with(case)));
        Ok::<_, DeviceError>(report.failures.into_iter().next())
    };
    let Some(cause) = failure(settings)? else { return Ok((Vulkan::new(open(settings)?, precision), None)) };
    let portable = Settings { matrices: Matrices::None, ..settings.clone() };
    match failure(&portable)? {
        None => Ok((Vulkan::new(open(&portable)?, precision), Some(cause))),
        Some(cause) => Err(DeviceError::Unsupported(format!(
            "the GPU fails a check of its results ({cause}); update its driver or use --device cpu, and please report \
             the output of `ettin doctor`"
        ))),
    }
}
