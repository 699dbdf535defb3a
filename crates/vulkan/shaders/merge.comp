#version 460
#extension GL_GOOGLE_include_directive : require
// Joins the splits of query head x of row y, in order. `attention.glsl` has their layout.

#include "common.glsl"
#include "fours.glsl"

// One for each thread.
const uint MAX_SPLITS = 64;

layout(push_constant) uniform Arguments {
    Floats partials;
    MutableFloats results;
    uint splits;
    uint width;
};

// Each split's largest score and total weight.
shared vec2 ends[MAX_SPLITS];

void main() {
    uint query = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x, len = (width + 3) / 4 * 4 + 4;
    ends[THREAD] = load_four(partials, (query * splits + min(THREAD, splits - 1)) * len, len - 4, len).xy;
    barrier();
    float largest = ends[0].x;
    for (uint split = 1; split < splits; split++) largest = max(largest, ends[split].x);
    for (uint channel = 4 * THREAD; channel < width; channel += 4 * THREADS) {
        precise vec4 sums = vec4(0.0);
        precise float total = 1e-30;
        for (uint first = 0; first < splits; first += 8) EACH(part, 8) {
            uint split = min(first + part, splits - 1);
            vec4 four = load_four(partials, (query * splits + split) * len, channel, len);
            float factor = exp2(ends[split].x - largest);
            bool counts = first + part < splits && ends[split].y != 0.0;
            sums = counts ? fma(four, vec4(factor), sums) : sums;
            total = counts ? fma(ends[split].y, factor, total) : total;
        }
        store_four(results, query * width, channel, width, sums / total, false);
    }
}
