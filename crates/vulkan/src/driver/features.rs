//! What the shaders need of a GPU, and what else they can use.

use std::ffi::{CStr, c_void};

use ash::khr::{cooperative_matrix, pipeline_executable_properties};
use ash::prelude::VkResult;
use ash::vk;

use super::instance::Instance;
use super::{Matrices, Profile};

const WORKGROUP_THREADS: u32 = 1024;
const SHARED_BYTES: u32 = 32 << 10;
const PREFERRED_SUBGROUP: u32 = 32;
const FLEXIBLE_MATRICES: &CStr = c"VK_NV_cooperative_matrix2";

/// `VkPhysicalDeviceCooperativeMatrix2FeaturesNV`, which ash lacks.
#[repr(C)]
struct FlexibleMatrices {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    /// The second is `cooperativeMatrixFlexibleDimensions`.
    features: [vk::Bool32; 7],
}

// SAFETY: it has the layout of that structure, which extends `VkDeviceCreateInfo`.
unsafe impl vk::ExtendsDeviceCreateInfo for FlexibleMatrices {}

/// The features of each version of Vulkan.
#[derive(Default)]
struct Core {
    v10: vk::PhysicalDeviceFeatures,
    v11: vk::PhysicalDeviceVulkan11Features<'static>,
    v12: vk::PhysicalDeviceVulkan12Features<'static>,
    v13: vk::PhysicalDeviceVulkan13Features<'static>,
}

impl Core {
    fn needed(&mut self) -> [(&'static str, &mut vk::Bool32); 16] {
        macro_rules! named {
            ($($version:ident.$name:ident)*) => { [$((stringify!($name), &mut self.$version.$name)),*] };
        }
        named! {
            v10.shader_int16 v10.shader_int64 v11.storage_buffer16_bit_access
            v12.buffer_device_address v12.scalar_block_layout v12.shader_float16 v12.shader_int8
            v12.shader_subgroup_extended_types v12.storage_buffer8_bit_access v12.timeline_semaphore
            v12.vulkan_memory_model v12.vulkan_memory_model_device_scope
            v13.compute_full_subgroups v13.maintenance4 v13.shader_integer_dot_product v13.subgroup_size_control
        }
    }
}

/// A physical device that can run the shaders, and how it will be set up.
pub struct Support {
    pub physical: vk::PhysicalDevice,
    pub profile: Profile,
    pub queue_family: u32,
    /// Whether the device has several subgroup sizes, so that pipelines must name theirs.
    pub pins_subgroup: bool,
    pub has_statistics: bool,
    flexible_matrices: bool,
}

impl Support {
    /// Or what the device lacks.
    pub fn of(instance: &Instance, physical: vk::PhysicalDevice, matrices: Matrices) -> Result<Self, String> {
        let raw = &instance.raw;
        // SAFETY: the device is the instance's.
        let properties = unsafe { raw.get_physical_device_properties(physical) };
        if properties.api_version < vk::API_VERSION_1_3 {
            return Err("Vulkan 1.3".into());
        }
        let (mut core, limits) = (Core::default(), properties.limits);
        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut v13 = vk::PhysicalDeviceVulkan13Properties::default();
        // SAFETY: likewise, and it has the version of each structure.
        let families = unsafe {
            let mut all = vk::PhysicalDeviceProperties2::default()
                .push_next(&mut v11)
                .push_next(&mut v12)
                .push_next(&mut v13);
            raw.get_physical_device_properties2(physical, &mut all);
            let mut all = vk::PhysicalDeviceFeatures2::default()
                .push_next(&mut core.v11)
                .push_next(&mut core.v12)
                .push_next(&mut core.v13);
            raw.get_physical_device_features2(physical, &mut all);
            core.v10 = all.features;
            raw.get_physical_device_queue_family_properties(physical)
        };

        let pins_subgroup = v13.min_subgroup_size != v13.max_subgroup_size;
        let subgroup = PREFERRED_SUBGROUP.max(v13.min_subgroup_size).min(v13.max_subgroup_size);
        let can_pin = v13.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && v13.max_compute_workgroup_subgroups.saturating_mul(subgroup) >= WORKGROUP_THREADS;
        let operations = {
            use vk::SubgroupFeatureFlags as Flags;
            Flags::ARITHMETIC | Flags::BALLOT | Flags::SHUFFLE
        };
        // A queue without graphics does not wait behind the desktop.
        let computing =
            (0..).zip(&families).filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let family =
            computing.min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS));
        let threads = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        let needs = [
            ("a compute queue", family.is_some()),
            ("workgroups of 1,024 threads", threads >= WORKGROUP_THREADS),
            ("32 KiB of shared memory", limits.max_compute_shared_memory_size >= SHARED_BYTES),
            (
                "subgroups of a fixed 8 to 64 lanes",
                (8..=64).contains(&subgroup) && (can_pin || !pins_subgroup),
            ),
            ("subgroup arithmetic and shuffles", v11.subgroup_supported_operations.contains(operations)),
            ("f16 rounded to nearest", v12.shader_rounding_mode_rte_float16 == vk::TRUE),
        ];
        let features = core.needed().map(|(name, present)| (name, *present == vk::TRUE));
        let missing: Vec<_> =
            needs.into_iter().chain(features).filter(|(_, met)| !met).map(|(name, _)| name).collect();
        let (Some((queue_family, _)), true) = (family, missing.is_empty()) else {
            return Err(missing.join(", "));
        };

        let software = properties.device_type == vk::PhysicalDeviceType::CPU;
        let has_tile = |side| has_tile(instance, physical, side);
        let flexible_matrices =
            software && matrices == Matrices::Sixteen && has_extension(instance, physical, FLEXIBLE_MATRICES);
        let matrix_tile = match matrices {
            Matrices::None => None,
            // The kernels share their tiles among at least eight subgroups.
            _ if subgroup > PREFERRED_SUBGROUP => None,
            _ if has_tile(16) || flexible_matrices => Some(16),
            Matrices::Native => (software && has_tile(8)).then_some(8),
            Matrices::Sixteen => return Err("cooperative matrices of 16x16".into()),
        };
        let profile = Profile {
            name: properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(),
            subgroup: subgroup as usize,
            matrix_tile,
            max_allocation: super::allocations::usable(
                v11.max_memory_allocation_size.min(v13.max_buffer_size),
            ),
            max_groups: limits.max_compute_work_group_count,
        };
        let has_statistics = has_extension(instance, physical, pipeline_executable_properties::NAME);
        Ok(Self { physical, profile, queue_family, pins_subgroup, has_statistics, flexible_matrices })
    }

    /// A logical device with one queue and every feature that the shaders use.
    pub fn create_device(&self, instance: &Instance) -> VkResult<ash::Device> {
        let mut core = Core::default();
        core.needed().into_iter().for_each(|(_, feature)| *feature = vk::TRUE);
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
        let mut statistics = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
            .pipeline_executable_info(true);
        let s_type = vk::StructureType::from_raw(1_000_593_000);
        let mut flexible =
            FlexibleMatrices { s_type, p_next: std::ptr::null_mut(), features: [0, 1, 0, 0, 0, 0, 0] };
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(self.queue_family)
            .queue_priorities(&[1.0])];
        let mut extensions = Vec::new();
        let mut info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_features(&core.v10)
            .push_next(&mut core.v11)
            .push_next(&mut core.v12)
            .push_next(&mut core.v13);
        if self.profile.matrix_tile.is_some() {
            extensions.push(cooperative_matrix::NAME.as_ptr());
            info = info.push_next(&mut matrices);
        }
        if self.flexible_matrices {
            extensions.push(FLEXIBLE_MATRICES.as_ptr());
            info = info.push_next(&mut flexible);
        }
        if self.has_statistics {
            extensions.push(pipeline_executable_properties::NAME.as_ptr());
            info = info.push_next(&mut statistics);
        }
        // SAFETY: `of` found everything that is enabled, and the chain outlives the call.
        unsafe { instance.raw.create_device(self.physical, &info.enabled_extension_names(&extensions), None) }
    }
}

pub fn has_extension(instance: &Instance, physical: vk::PhysicalDevice, name: &CStr) -> bool {
    // SAFETY: the device is the instance's.
    let extensions =
        unsafe { instance.raw.enumerate_device_extension_properties(physical) }.unwrap_or_default();
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

/// Whether a subgroup can multiply square f16 matrices of this side into f32.
fn has_tile(instance: &Instance, physical: vk::PhysicalDevice, side: u32) -> bool {
    use vk::ComponentTypeKHR as Type;
    if !has_extension(instance, physical, cooperative_matrix::NAME) {
        return false;
    }
    let extension = cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
    // SAFETY: the device is the instance's, and has the extension.
    let shapes = unsafe { extension.get_physical_device_cooperative_matrix_properties(physical) };
    shapes.unwrap_or_default().iter().any(|shape| {
        [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
            && [shape.a_type, shape.b_type] == [Type::FLOAT16; 2]
            && [shape.c_type, shape.result_type] == [Type::FLOAT32; 2]
            && shape.scope == vk::ScopeKHR::SUBGROUP
    })
}
