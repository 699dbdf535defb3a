//! What a driver's compiler made of a kernel.

use std::collections::BTreeMap;
use std::ptr;

use ash::khr::pipeline_executable_properties::Device as Extension;
use ash::prelude::VkResult;
use ash::vk;
use ettin_ops::{DeviceError, Result};

use super::context::Context;
use super::pipelines::Pipelines;
use crate::Kernel;

/// A kernel's machine code.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The driver's counts by its names for them, such as RADV's `Spilled VGPRs` and `Subgroups per SIMD`.
    pub statistics: BTreeMap<String, u64>,
    /// The disassembly, if the driver gives one.
    pub assembly: String,
}

pub(super) fn inspect(context: &Context, pipelines: &Pipelines, kernel: Kernel) -> Result<Compiled> {
    if !context.support.has_statistics {
        return Err(DeviceError::Unsupported(format!(
            "{} does not describe its machine code",
            context.adapter.name
        )));
    }
    use vk::PipelineCreateFlags as Flags;
    let pipeline = pipelines
        .compile(kernel, Flags::CAPTURE_STATISTICS_KHR | Flags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR)?;
    let extension = Extension::new(&context.instance.raw, &context.device);
    let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
    let compiled = statistics(&extension, &executable)
        .and_then(|statistics| Ok(Compiled { statistics, assembly: assembly(&extension, &executable)? }));
    // SAFETY: no command uses it.
    unsafe { context.device.destroy_pipeline(pipeline, None) };
    context.check("describe a pipeline", compiled)
}

fn statistics(
    extension: &Extension,
    executable: &vk::PipelineExecutableInfoKHR,
) -> VkResult<BTreeMap<String, u64>> {
    // SAFETY: the pipeline captured them.
    let all = unsafe { extension.get_pipeline_executable_statistics(executable) }?;
    let counts =
        all.iter().filter(|statistic| statistic.format == vk::PipelineExecutableStatisticFormatKHR::UINT64);
    let named = counts.map(|count| {
        // SAFETY: its format says which field is set.
        (count.name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(), unsafe { count.value.u64 })
    });
    Ok(named.collect())
}

fn assembly(extension: &Extension, executable: &vk::PipelineExecutableInfoKHR) -> VkResult<String> {
    // SAFETY: the pipeline captured them. This gives only their names and sizes.
    let mut texts = unsafe { extension.get_pipeline_executable_internal_representations(executable) }?;
    let Some(wanted) = texts.iter_mut().find(|text| text.name_as_c_str() == Ok(c"Assembly")) else {
        return Ok(String::new());
    };
    let mut bytes = vec![0u8; wanted.data_size];
    wanted.p_data = bytes.as_mut_ptr().cast();
    let (read, mut count) =
        (extension.fp().get_pipeline_executable_internal_representations_khr, texts.len() as u32);
    // SAFETY: there are `count` of them, and the only one with a pointer has room for the size that it states.
    unsafe { read(extension.device(), ptr::from_ref(executable), &mut count, texts.as_mut_ptr()) }
        .result()?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
}
