#version 460
#extension GL_GOOGLE_include_directive : require
// A thread convolves one channel of run y, with its history in registers.

#include "common.glsl"
#include "step.glsl"

layout(constant_id = 3) const uint TAPS = 4;
layout(constant_id = 4) const uint DILATION = 1;

const uint SPAN = (TAPS - 1) * DILATION;
// Rows whose loads are in flight together.
const uint AHEAD = 8;

layout(push_constant) uniform Arguments {
    Words runs;
    Floats weights;
    MutableFloats values;
    MutableFloats history;
    uint width;
};

void main() {
    uint channel = gl_GlobalInvocationID.x;
    if (channel >= width) return;
    Run run = run_at(runs, gl_WorkGroupID.y);
    uint past = run.slot * SPAN * width + channel;
    float window[SPAN + 1], taps[TAPS], next[AHEAD];
    EACH(tap, TAPS) taps[tap] = weights.at[tap * width + channel];
    EACH(back, SPAN) window[back] = run.cached_len > 0 ? history.at[past + back * width] : 0.0;
    for (uint first = 0; first < run.rows; first += AHEAD) {
        uint start = (run.first_row + first) * width + channel;
        EACH(row, AHEAD) next[row] = values.at[start + min(row, run.rows - first - 1) * width];
        EACH(row, AHEAD) if (first + row < run.rows) {
            window[SPAN] = next[row];
            precise float sum = 0.0;
            EACH(tap, TAPS) sum = fma(window[tap * DILATION], taps[tap], sum);
            values.at[start + row * width] = silu(sum);
            EACH(back, SPAN) window[back] = window[back + 1];
        }
    }
    EACH(back, SPAN) history.at[past + back * width] = window[back];
}
