#version 460
#extension GL_GOOGLE_include_directive : require
// Normalises group x of row y, if there are weights, and then rotates its first pairs.

#include "common.glsl"
#include "reduce.glsl"

layout(push_constant) uniform Arguments {
    // They may be the same rows.
    MutableFloats from;
    MutableFloats to;
    Floats weights;
    Floats angles;
    uint width;
    // From one group's weights to the next one's.
    uint weights_stride;
    float epsilon;
    uint pairs;
    uint adjacent;
};

void main() {
    uint start = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * width;
    uint first_weight = gl_WorkGroupID.x * weights_stride;
    float scale = 0.0;
    if (GIVEN(weights)) {
        for (uint at = THREAD; at < width; at += THREADS) scale = fma(from.at[start + at], from.at[start + at], scale);
        scale = inversesqrt(workgroup_sum(scale) / width + epsilon);
        for (uint at = 2 * pairs + THREAD; at < width; at += THREADS) {
            to.at[start + at] = from.at[start + at] * scale * weights.at[first_weight + at];
        }
    }
    for (uint pair = THREAD; pair < pairs; pair += THREADS) {
        uvec2 at = adjacent != 0 ? uvec2(2 * pair, 2 * pair + 1) : uvec2(pair, pair + pairs);
        vec2 values = vec2(from.at[start + at.x], from.at[start + at.y]);
        if (GIVEN(weights)) values *= scale * vec2(weights.at[first_weight + at.x], weights.at[first_weight + at.y]);
        uint angle = 2 * (gl_WorkGroupID.y * pairs + pair);
        float sine = angles.at[angle], cosine = angles.at[angle + 1];
        to.at[start + at.x] = values.x * cosine - values.y * sine;
        to.at[start + at.y] = values.y * cosine + values.x * sine;
    }
}
