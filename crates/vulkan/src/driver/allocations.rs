//! Buffers with memory of their own, found by their device addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use ash::vk::{self, MemoryPropertyFlags as Flags};
use ettin_ops::{DeviceError, Result};

use super::context::Context;
use super::{Kind, Place};
use crate::Region;

/// Of the regions that are given out. A buffer is this much larger, since its own address may be less aligned.
pub const ALIGNMENT: usize = 256;

/// After each region. A software driver takes one more turn of a loop with its lanes off, and performs the
/// turn's uniform loads all the same.
const SPARE_BYTES: usize = 16 << 10;

/// The largest region within a device's limit on buffers.
pub const fn usable(limit: u64) -> usize {
    (limit as usize / ALIGNMENT - 1) * ALIGNMENT - SPARE_BYTES
}

pub struct Allocation {
    context: Arc<Context>,
    pub buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    /// The address of the buffer's first byte.
    base: u64,
    pub region: Region,
    /// Where that byte is mapped, or null.
    host: *mut u8,
}

// SAFETY: the mapping belongs to the allocation, and is reached only through `&mut self`.
unsafe impl Send for Allocation {}

impl Allocation {
    pub fn new(context: &Arc<Context>, bytes: usize, place: Place, what: &'static str) -> Result<Self> {
        context.support.profile.admit(bytes, what)?;
        let (device, action) = (&context.device, "allocate memory");
        let usage = {
            use vk::BufferUsageFlags as Usage;
            Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS | Usage::TRANSFER_SRC | Usage::TRANSFER_DST
        };
        let info = vk::BufferCreateInfo::default()
            .size((bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT + SPARE_BYTES) as u64)
            .usage(usage);
        // SAFETY: the size is within the device's limit.
        let buffer = context.check(action, unsafe { device.create_buffer(&info, None) })?;
        let (memory, base, region) = Default::default();
        let mut allocation =
            Self { context: context.clone(), buffer, memory, base, region, host: std::ptr::null_mut() };
        allocation.memory = allocation.find_memory(place)?.ok_or(DeviceError::OutOfMemory { what, bytes })?;
        // SAFETY: the memory was made for this buffer, with an address, and for the host if it is mapped.
        unsafe {
            context.check(action, device.bind_buffer_memory(buffer, allocation.memory, 0))?;
            allocation.base =
                device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(buffer));
            if place == Place::Host {
                let mapping =
                    device.map_memory(allocation.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty());
                allocation.host = context.check(action, mapping)?.cast();
            }
        }
        allocation.region =
            Region { address: allocation.base.next_multiple_of(ALIGNMENT as u64), len: bytes };
        Ok(allocation)
    }

    fn find_memory(&self, place: Place) -> Result<Option<vk::DeviceMemory>> {
        let Context { device, instance, support, adapter, .. } = &*self.context;
        // SAFETY: both handles are alive.
        let (needs, memory) = unsafe {
            (
                device.get_buffer_memory_requirements(self.buffer),
                instance.raw.get_physical_device_memory_properties(support.physical),
            )
        };
        for index in candidates(memory.memory_types_as_slice(), needs.memory_type_bits, place, adapter.kind) {
            if needs.size > memory.memory_heaps[memory.memory_types[index].heap_index as usize].size {
                continue;
            }
            let mut flags =
                vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(index as u32)
                .push_next(&mut flags);
            // SAFETY: the type exists, and its heap is large enough.
            match unsafe { device.allocate_memory(&info, None) } {
                Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY) => {}
                result => return self.context.check("allocate memory", result).map(Some),
            }
        }
        Ok(None)
    }

    /// Where a part of the allocation starts in its buffer.
    pub fn offset(&self, part: Region) -> u64 {
        assert!(
            self.region.address <= part.address && part.end() <= self.region.end(),
            "{part:?} was not allocated"
        );
        part.address - self.base
    }

    pub fn mapped(&mut self, part: Region) -> &mut [u8] {
        assert!(!self.host.is_null(), "{part:?} is not host memory");
        // SAFETY: `offset` checked that the part lies in the mapping, which lasts as long as `self`.
        unsafe { std::slice::from_raw_parts_mut(self.host.add(self.offset(part) as usize), part.len) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the GPU has finished with them, as its owner waits first. Null memory may be freed.
        unsafe {
            self.context.device.destroy_buffer(self.buffer, None);
            self.context.device.free_memory(self.memory, None);
        }
    }
}

/// The memory types to try, best first.
///
/// An integrated GPU leaves its local heap only when an allocation fails, not when the heap looks full. RADV
/// places local memory in the carve-out and then in GTT, but its host heap in GTT alone, which may be small.
fn candidates(types: &[vk::MemoryType], allowed: u32, place: Place, kind: Kind) -> Vec<usize> {
    let has = |index: usize, flags| types[index].property_flags.contains(flags);
    let mapped = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
    let ordinary = mapped | Flags::HOST_CACHED | Flags::DEVICE_LOCAL;
    let suits = |index| match place {
        Place::Device => has(index, Flags::DEVICE_LOCAL) || kind != Kind::Discrete,
        Place::Host => has(index, mapped),
    };
    let mut indices: Vec<_> = (0..types.len())
        .filter(|&index| {
            allowed >> index & 1 == 1 && ordinary.contains(types[index].property_flags) && suits(index)
        })
        .collect();
    indices.sort_by_key(|&index| match place {
        Place::Device => (!has(index, Flags::DEVICE_LOCAL), has(index, Flags::HOST_VISIBLE)),
        Place::Host => (!has(index, Flags::HOST_CACHED), has(index, Flags::DEVICE_LOCAL)),
    });
    indices
}

/// The live allocations, by address.
#[derive(Default)]
pub struct Allocations(BTreeMap<u64, Allocation>);

impl Allocations {
    pub fn insert(&mut self, allocation: Allocation) {
        self.0.insert(allocation.region.address, allocation);
    }

    pub fn remove(&mut self, whole: Region) {
        self.0.remove(&whole.address).expect("it is a whole allocation");
    }

    pub fn holding(&mut self, part: Region) -> &mut Allocation {
        self.0.range_mut(..=part.address).next_back().expect("it is part of an allocation").1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_integrated_gpu_spills_and_results_are_cached() {
        let mapped = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let (local, special) = (Flags::DEVICE_LOCAL, Flags::DEVICE_COHERENT_AMD | Flags::DEVICE_UNCACHED_AMD);
        // As RADV lists them. The second is for descriptors only.
        let types = [local, local, mapped, local | mapped, mapped | Flags::HOST_CACHED, local | special]
            .map(|property_flags| vk::MemoryType { property_flags, heap_index: 0 });
        assert_eq!(candidates(&types, !2, Place::Device, Kind::Integrated), [0, 3, 2, 4]);
        assert_eq!(candidates(&types, !2, Place::Device, Kind::Discrete), [0, 3]);
        assert_eq!(candidates(&types, !2, Place::Host, Kind::Discrete), [4, 2, 3]);
    }
}
