#version 460
#extension GL_GOOGLE_include_directive : require
// Reads memory as fast as it can be read, or first fills it with what cannot be compressed.

#include "common.glsl"

// Quads for each thread, as `ceilings.rs` has it.
const uint DEPTH = 8;

layout(push_constant) uniform Arguments {
    MutableQuads memory;
    MutableWords sink;
    uint fills;
};

void main() {
    uint first = gl_WorkGroupID.x * THREADS * DEPTH + THREAD;
    if (fills != 0) {
        EACH(index, DEPTH) memory.at[first + index * THREADS] = (first * DEPTH + index + uvec4(1, 2, 3, 4)) * 0x9E3779B1u;
        return;
    }
    uvec4 sum = uvec4(0);
    EACH(index, DEPTH) sum += memory.at[first + index * THREADS];
    // Seldom true, but it keeps the loads.
    if ((sum.x ^ sum.y) + (sum.z ^ sum.w) == 0x12345677u) sink.at[0] = first;
}
