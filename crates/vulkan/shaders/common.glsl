// What every kernel starts with. Memory is reached through addresses in the push constants.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require

// RoundingModeRTE for 16 bits. Left to choose, a driver may truncate.
spirv_execution_mode(capabilities = [4467], 4462, 16);

layout(constant_id = 0) const uint SUBGROUP = 32;
// The side of a cooperative matrix.
layout(constant_id = 1) const uint TILE = 16;
layout(local_size_x_id = 2) in;

#define THREADS gl_WorkGroupSize.x
#define THREAD gl_LocalInvocationID.x

// A dispatch must not write what it reads through one of the read-only types.
layout(buffer_reference, buffer_reference_align = 4) readonly restrict buffer Floats { float at[]; };
layout(buffer_reference, buffer_reference_align = 4) readonly restrict buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 16) readonly restrict buffer Quads { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer MutableFloats { float at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer MutableWords { uint at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer MutableQuads { uvec4 at[]; };

#define GIVEN(pointer) (uint64_t(pointer) != 0)

float sigmoid(float logit) { return 1.0 / (1.0 + exp(-logit)); }

float silu(float value) { return value * sigmoid(value); }

#define EACH(index, count) [[unroll]] for (uint index = 0; index < count; index++)

// A word of an optional array. A software driver performs a uniform load even in a branch that is not taken, so
// the load always has a real address: that of `stand_in`, which may be any other argument.
uint word_or(uint64_t optional, uint index, uint fallback, uint64_t stand_in) {
    uint word = Words(optional != 0 ? optional + 4 * uint64_t(index) : stand_in).at[0];
    return optional != 0 ? word : fallback;
}

#define WORD_OR(optional, index, fallback, stand_in) word_or(uint64_t(optional), index, fallback, uint64_t(stand_in))
#define FLOAT_OR(optional, index, fallback, stand_in) \
    uintBitsToFloat(WORD_OR(optional, index, floatBitsToUint(fallback), stand_in))
