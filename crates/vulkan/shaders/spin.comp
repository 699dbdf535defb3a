#version 460
#extension GL_GOOGLE_include_directive : require
// Multiplies cooperative matrices that stay in registers, as fast as they can be multiplied.

#include "common.glsl"
#include "matrices.glsl"

// Independent sums, as `ceilings.rs` has it.
const uint CHAINS = 8;

layout(push_constant) uniform Arguments {
    MutableFloats sink;
    uint rounds;
};

shared float16_t operands[TILE * TILE + 8 * CHAINS];

void main() {
    // Varied values, since a chip that multiplies zeros runs cooler and faster.
    for (uint at = THREAD; at < operands.length(); at += THREADS) operands[at] = float16_t(float(at * 0x9E3779B1u >> 20) / 2048.0 - 1.0);
    barrier();
    MATRIX(float16_t, gl_MatrixUseA) lines[CHAINS];
    MATRIX(float16_t, gl_MatrixUseB) columns;
    SUMS sums[CHAINS];
    coopMatLoad(columns, operands, 0, TILE, BY_COLUMN);
    EACH(chain, CHAINS) {
        coopMatLoad(lines[chain], operands, 8 * chain, TILE, BY_ROW);
        sums[chain] = SUMS(0.0);
    }
    [[dont_unroll]] for (uint round = 0; round < rounds; round++) {
        EACH(chain, CHAINS) sums[chain] = coopMatMulAdd(lines[chain], columns, sums[chain]);
    }
    float total = 0.0;
    EACH(chain, CHAINS) total += sums[chain][0];
    if (total == 0.12345) sink.at[0] = total;
}
