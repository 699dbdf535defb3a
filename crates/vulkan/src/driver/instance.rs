//! The Vulkan loader, opened at run time, and the validation layer's messages.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use ash::ext::debug_utils;
use ash::vk;
use ettin_ops::{DeviceError, Result};

pub struct Instance {
    pub raw: ash::Instance,
    pub entry: ash::Entry,
    messenger: Option<vk::DebugUtilsMessengerEXT>,
    /// The validation layer's first message.
    complaint: Arc<OnceLock<String>>,
}

pub fn no_driver(cause: impl std::fmt::Display) -> DeviceError {
    DeviceError::Unsupported(format!(
        "no Vulkan driver was found ({cause}); install the loader and your GPU's driver, such as the packages \
         libvulkan1 and mesa-vulkan-drivers"
    ))
}

impl Instance {
    pub fn new(validate: bool) -> Result<Self> {
        // SAFETY: the system's loader is trusted, and `entry` outlives every object made through it.
        let entry = unsafe { ash::Entry::load() }.map_err(no_driver)?;
        let application =
            vk::ApplicationInfo::default().application_name(c"ettin").api_version(vk::API_VERSION_1_3);
        let (layers, extensions) = ([c"VK_LAYER_KHRONOS_validation".as_ptr()], [debug_utils::NAME.as_ptr()]);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        if validate {
            info = info.enabled_layer_names(&layers).enabled_extension_names(&extensions);
        }
        // SAFETY: `info` and what it points to outlive the call.
        let raw = unsafe { entry.create_instance(&info, None) }.map_err(|error| match error {
            vk::Result::ERROR_LAYER_NOT_PRESENT => DeviceError::Unsupported(
                "validation was asked for, but its Vulkan layer is missing; install vulkan-validationlayers"
                    .into(),
            ),
            _ => no_driver(format_args!("{error:?}")),
        })?;
        let mut instance = Self { raw, entry, messenger: None, complaint: Arc::default() };
        if validate {
            instance.listen().map_err(no_driver)?;
        }
        Ok(instance)
    }

    fn listen(&mut self) -> ash::prelude::VkResult<()> {
        use vk::{DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Type};
        let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(Severity::WARNING | Severity::ERROR)
            .message_type(Type::VALIDATION | Type::PERFORMANCE)
            .pfn_user_callback(Some(hear))
            .user_data(Arc::as_ptr(&self.complaint).cast_mut().cast());
        // SAFETY: the extension is enabled, and `complaint` outlives the messenger.
        self.messenger = Some(unsafe { self.debug_utils().create_debug_utils_messenger(&info, None) }?);
        Ok(())
    }

    fn debug_utils(&self) -> debug_utils::Instance {
        debug_utils::Instance::new(&self.entry, &self.raw)
    }

    /// Fails if the validation layer has ever said anything.
    pub fn validated(&self) -> Result<()> {
        self.complaint
            .get()
            .map_or(Ok(()), |text| Err(DeviceError::Invalid(format!("Vulkan validation: {text}"))))
    }
}

unsafe extern "system" fn hear(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT,
    complaint: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes a valid message, and the pointer that `listen` gave it.
    let (text, complaint) = unsafe { ((*data).message_as_c_str(), &*complaint.cast::<OnceLock<String>>()) };
    complaint.get_or_init(|| text.unwrap_or_default().to_string_lossy().replace('\n', " "));
    vk::FALSE
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: a device owns its instance, so none is left.
        unsafe {
            self.messenger
                .inspect(|&messenger| self.debug_utils().destroy_debug_utils_messenger(messenger, None));
            self.raw.destroy_instance(None);
        }
        // No call is left to fail with a message about the clean-up.
        if let (Err(error), false) = (self.validated(), std::thread::panicking()) {
            panic!("{error}");
        }
    }
}
