//! A pipeline for each kernel, compiled when it is first used.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use ash::vk;
use ettin_ops::Result;
use rayon::prelude::*;

use super::cache_file::CacheFile;
use super::context::Context;
use crate::{Kernel, Shader};

/// Every device has this much room for push constants, and a command's arguments fill it.
const ARGUMENT_BYTES: u32 = 128;

pub struct Pipelines {
    context: Arc<Context>,
    pub layout: vk::PipelineLayout,
    cache: vk::PipelineCache,
    file: Option<CacheFile>,
    compiled: HashMap<Kernel, vk::Pipeline>,
}

impl Pipelines {
    pub fn new(context: &Arc<Context>, cache_folder: Option<&Path>) -> Result<Self> {
        let (device, action) = (&context.device, "prepare for pipelines");
        // SAFETY: the physical device is the instance's.
        let properties =
            unsafe { context.instance.raw.get_physical_device_properties(context.support.physical) };
        let driver = (properties.vendor_id, properties.device_id, properties.pipeline_cache_uuid);
        let shaders: Vec<_> = Shader::ALL.iter().map(|shader| shader.spirv()).collect();
        let mut file =
            cache_folder.map(|folder| CacheFile::new(folder, (driver.0, driver.1), (driver.2, shaders)));
        let saved = file.as_mut().and_then(CacheFile::load).unwrap_or_default();
        let (layout, cache, compiled) = Default::default();
        let mut pipelines = Self { context: context.clone(), layout, cache, file, compiled };
        let arguments = [vk::PushConstantRange {
            stage_flags: vk::ShaderStageFlags::COMPUTE,
            offset: 0,
            size: ARGUMENT_BYTES,
        }];
        // SAFETY: by its checksum, the saved data is what this driver gave.
        unsafe {
            let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&arguments);
            pipelines.layout = context.check(action, device.create_pipeline_layout(&info, None))?;
            let info = vk::PipelineCacheCreateInfo::default().initial_data(&saved);
            pipelines.cache = context.check(action, device.create_pipeline_cache(&info, None))?;
        }
        Ok(pipelines)
    }

    /// That of a kernel which was prepared.
    pub fn get(&self, kernel: Kernel) -> vk::Pipeline {
        self.compiled[&kernel]
    }

    /// Compiles, in parallel, those that are new.
    pub fn prepare(&mut self, kernels: impl Iterator<Item = Kernel>) -> Result<()> {
        let new: BTreeSet<_> = kernels.filter(|kernel| !self.compiled.contains_key(kernel)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let results: Vec<_> =
            new.par_iter().map(|&kernel| self.compile(kernel, vk::PipelineCreateFlags::empty())).collect();
        self.compiled.extend(
            new.into_iter()
                .zip(&results)
                .filter_map(|(kernel, result)| Some((kernel, *result.as_ref().ok()?))),
        );
        results.into_iter().try_for_each(|result| result.map(drop))?;
        // Now, because a server is more often killed than closed.
        if let Some(file) = &mut self.file {
            // SAFETY: the cache is the device's.
            file.save(
                &unsafe { self.context.device.get_pipeline_cache_data(self.cache) }.unwrap_or_default(),
            );
        }
        Ok(())
    }

    /// A pipeline that the caller must destroy.
    pub fn compile(&self, kernel: Kernel, flags: vk::PipelineCreateFlags) -> Result<vk::Pipeline> {
        let Context { device, support, .. } = &*self.context;
        let action = format!("compile {kernel:?}");
        let code: Vec<u32> =
            kernel.shader.spirv().chunks_exact(4).map(bytemuck::pod_read_unaligned).collect();
        // SAFETY: the build script compiled the code for the version and the features of this device.
        let module =
            unsafe { device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None) };
        let module = self.context.check(&action, module)?;

        let (subgroup, tile) =
            (support.profile.subgroup as u32, support.profile.matrix_tile.unwrap_or(16) as u32);
        let values: Vec<u32> = [subgroup, tile, kernel.threads].into_iter().chain(kernel.constants).collect();
        let entry = |id| vk::SpecializationMapEntry { constant_id: id, offset: 4 * id, size: 4 };
        let entries: Vec<_> = (0..values.len() as u32).map(entry).collect();
        let constants =
            vk::SpecializationInfo::default().map_entries(&entries).data(bytemuck::cast_slice(&values));
        let mut pinned =
            vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default().required_subgroup_size(subgroup);
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS)
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main")
            .specialization_info(&constants);
        if support.pins_subgroup {
            stage = stage.push_next(&mut pinned);
        }
        let info = vk::ComputePipelineCreateInfo::default().flags(flags).stage(stage).layout(self.layout);
        // SAFETY: the driver synchronises the cache, and a pipeline does not need its module.
        let result = unsafe {
            // Code that validation refused could crash the driver.
            let result =
                self.context.healthy().map(|()| device.create_compute_pipelines(self.cache, &[info], None));
            device.destroy_shader_module(module, None);
            result
        };
        Ok(self.context.check(&action, result?.map_err(|(_, error)| error))?[0])
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        let device = &self.context.device;
        // SAFETY: the owner has waited for the commands that use them. Null handles may be destroyed.
        unsafe {
            self.compiled.values().for_each(|&pipeline| device.destroy_pipeline(pipeline, None));
            device.destroy_pipeline_cache(self.cache, None);
            device.destroy_pipeline_layout(self.layout, None);
        }
    }
}
