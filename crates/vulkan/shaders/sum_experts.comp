#version 460
#extension GL_GOOGLE_include_directive : require
// Adds up the experts' results for row y.

#include "common.glsl"

layout(push_constant) uniform Arguments {
    Floats results;
    Floats choices;
    Floats shared_rows;
    Floats shared_gate;
    MutableFloats sums;
    uint width;
    uint chosen;
    uint accumulate;
};

void main() {
    uint row = gl_WorkGroupID.y, channel = gl_GlobalInvocationID.x, at = row * width + channel;
    if (channel >= width) return;
    float sum = 0.0;
    if (GIVEN(shared_rows)) sum = shared_rows.at[at] * (GIVEN(shared_gate) ? sigmoid(FLOAT_OR(shared_gate, row, 0.0, choices)) : 1.0);
    for (uint choice = row * chosen; choice < (row + 1) * chosen; choice++) {
        sum = fma(results.at[choice * width + channel], choices.at[2 * choice + 1], sum);
    }
    sums.at[at] = accumulate != 0 ? sums.at[at] + sum : sum;
}
