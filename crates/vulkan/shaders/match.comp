#version 460
#extension GL_GOOGLE_include_directive : require
// Gates the value of row y for stream x.

#include "common.glsl"
#include "reduce.glsl"

layout(push_constant) uniform Arguments {
    Floats queries;
    Floats keys;
    Floats values;
    MutableFloats results;
    uint width;
};

void main() {
    uint start = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * width;
    float score = 0.0;
    for (uint at = THREAD; at < width; at += THREADS) score = fma(queries.at[start + at], keys.at[start + at], score);
    score = workgroup_sum(score) * inversesqrt(float(width));
    float gate = sigmoid(abs(score) > 0.0 ? sign(score) * sqrt(max(abs(score), 1e-6)) : score);
    for (uint at = THREAD; at < width; at += THREADS) results.at[start + at] = gate * values.at[gl_WorkGroupID.y * width + at];
}
