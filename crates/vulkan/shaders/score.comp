#version 460
#extension GL_GOOGLE_include_directive : require
// Scores groups for tile y of a run's rows. A thread keeps one group's key in registers, and the queries are the
// same for a whole subgroup. It stays in f32, since rounding here changes which keys attention reads.

#include "common.glsl"
#include "pooled.glsl"

// As `attention/index.rs` has it.
const uint ROWS = 16;

layout(push_constant) uniform Arguments {
    Words runs;
    uint64_t chunks;
    // These three start at the first of the rows.
    Floats queries;
    Floats head_weights;
    MutableFloats scores;
    uint shift;
    uint run_index;
    // Of the run's.
    uint first_row;
    uint rows;
    uint heads;
    uint budget;
    uint stride;
};

void main() {
    Run run = run_at(runs, run_index);
    uint first = gl_WorkGroupID.y * ROWS, end = min(rows, first + ROWS), group = gl_GlobalInvocationID.x;
    uint complete = (run.cached_len + first_row + end) / GROUP_LEN;
    if (complete <= budget || gl_WorkGroupID.x * THREADS >= complete) return;

    uint64_t address = pooled_address(runs, chunks, shift, run, min(group, max(complete, 1) - 1));
    vec4 key[PADDED_WIDTH / 4];
    EACH(eight, (WIDTH + 7) / 8) {
        Quads quads = Quads(address + eight * STRIDE_BYTES);
        EACH(part, 2) key[2 * eight + part] = ELEMENT_BYTES == 4
            ? uintBitsToFloat(quads.at[part])
            : vec4(unpackFloat2x16(quads.at[0][2 * part]), unpackFloat2x16(quads.at[0][2 * part + 1]));
    }
    [[dont_unroll]] for (uint row = first; row < end; row++) {
        float score = 0.0;
        [[dont_unroll]] for (uint head = row * heads; head < (row + 1) * heads; head++) {
            Floats query = Floats(uint64_t(queries) + 4 * WIDTH * head);
            vec4 products = vec4(0.0);
            EACH(channel, WIDTH) products[channel % 4] = fma(query.at[channel], key[channel / 4][channel % 4], products[channel % 4]);
            float product = products.x + products.y + (products.z + products.w);
            score = fma(max(product, 0.0), FLOAT_OR(head_weights, head, 1.0, runs), score);
        }
        if (group < complete) scores.at[row * stride + group] = score;
    }
}
