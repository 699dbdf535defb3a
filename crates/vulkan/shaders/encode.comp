#version 460
#extension GL_GOOGLE_include_directive : require
// Computes a projection's source, and writes its rows in the form that a product takes.
// The workgroups of x share a row, y is a row, and z is one of its heads or of its experts.

#include "common.glsl"
#include "fours.glsl"
#include "operands.glsl"
#include "reduce.glsl"

const uint PLAIN = 0, NORMED = 1, SILU = 2, SILU_GATED = 3, SIGMOID_GATED = 4;

layout(push_constant) uniform Arguments {
    Floats values;
    // A norm's weights, or the rows under a gate.
    Floats second;
    // Null unless the rows take a matrix's input transform.
    Members members;
    // Each row's expert and weight. Without them, z is the member.
    Words choices;
    MutableWords encoded;
    uint step;
    // The epsilon, factor or limit of the step.
    float parameter;
    uint width;
    // Whether each z has a source row of its own.
    uint spread;
    uint form;
    uint tag;
    uint groups;
    uint row_words;
};

vec4 sigmoid(vec4 logits) { return 1.0 / (1.0 + exp(-logits)); }

// Four channels, not yet divided by a norm's root.
vec4 source(uint row, uint at, vec4 four) {
    if (step == PLAIN) return four;
    if (step == NORMED) return four * load_four(second, 0, at, width);
    if (step == SILU) return four * parameter * sigmoid(four * parameter);
    vec4 up = load_four(second, row * width, at, width), limit = vec4(parameter);
    if (step == SIGMOID_GATED) return sigmoid(four) * up;
    // Unlike `min`, these keep a NaN.
    four = mix(four, limit, greaterThan(four, limit));
    return four * sigmoid(four) * mix(up, sign(up) * limit, greaterThan(abs(up), limit));
}

float largest_of(vec4 four) { return max(max(abs(four.x), abs(four.y)), max(abs(four.z), abs(four.w))); }

void store_bytes(uint start, uint at, vec4 four) {
    float largest = max(largest_of(four), 1e-30);
    // Rounding would hide a NaN or an infinity, and with it a corrupt weight. The scale carries it on.
    if (any(isnan(four)) || any(isinf(four))) largest = uintBitsToFloat(0x7F800000);
    [[unroll]] for (uint stride = 1; stride < 8; stride *= 2) {
        largest = max(largest, subgroupShuffleXor(largest, stride));
    }
    float scale = isinf(largest) ? uintBitsToFloat(0x7FC00000) : largest / 127.0;
    ivec4 codes = ivec4(roundEven(four * (127.0 / largest)));
    int sum = codes.x + codes.y + codes.z + codes.w;
    sum += subgroupShuffleXor(sum, 1);
    sum += subgroupShuffleXor(sum, 2);
    int other = subgroupShuffleXor(sum, 4);
    if (at >= 32 * groups) return;

    MutableQuads quads = MutableQuads(encoded);
    uint first = start / 4 + at / 32 * group_quads(form);
    if (form == BYTES) {
        encoded.at[4 * first + at % 32 / 4] = pack32(u8vec4(codes));
    } else {
        quads.at[first + at % 32 / 4] = (uvec4(codes) & 0xFFu) * 0x01010101u;
    }
    if (at % 32 == 0) quads.at[first + group_quads(form) - 1] = floatBitsToUint(scale * vec4(1, sum, other, sum + other));
}

void main() {
    uint place = gl_WorkGroupID.y * gl_NumWorkGroups.z + gl_WorkGroupID.z;
    uint row = spread != 0 ? place : gl_WorkGroupID.y, start = place * row_words;
    uint index = WORD_OR(choices, 2 * place, gl_WorkGroupID.z, values);
    Member member = Members(GIVEN(members) ? uint64_t(members) : uint64_t(encoded)).at[GIVEN(members) ? index : 0];
    if (GIVEN(members) && member.tag != tag) return;

    float factor = 1.0;
    if (step == NORMED || form == HALVES) {
        vec2 totals = vec2(0.0, 1e-30);
        for (uint at = 4 * THREAD; at < width; at += 4 * THREADS) {
            vec4 four = load_four(values, row * width, at, width);
            totals.x += dot(four, four);
            if (form != HALVES) continue;
            four = source(row, at, four);
            totals.y = max(totals.y, largest_of(GIVEN(members) ? four * vec4(member.input_scales.at[at / 4]) : four));
        }
        totals = sum_and_max(totals);
        if (step == NORMED) factor = inversesqrt(totals.x / width + parameter);
        if (form == HALVES) {
            // A power of two that brings the row under 4096, which leaves room for the transform.
            float scale = uintBitsToFloat(floatBitsToUint(totals.y) & 0x7F800000u) / 2048.0;
            if (THREAD == 0 && gl_WorkGroupID.x == 0) encoded.at[start + 16 * groups] = floatBitsToUint(factor * scale);
            factor = 1.0 / scale;
        }
    }

    for (uint first = 4 * THREADS * gl_WorkGroupID.x; first < 32 * groups; first += 4 * THREADS * gl_NumWorkGroups.x) {
        uint at = first + 4 * THREAD;
        vec4 four = source(row, at, load_four(values, row * width, at, width));
        if (GIVEN(members)) four *= at < width ? vec4(member.input_scales.at[at / 4]) : vec4(0.0);
        four *= factor;
        if (GIVEN(members)) four = hadamard(four);
        if (form >= BYTES) {
            store_bytes(start, at, four);
        } else if (at < 32 * groups && form == FLOATS) {
            MutableQuads(encoded).at[(start + at) / 4] = floatBitsToUint(four);
        } else if (at < 32 * groups) {
            encoded.at[start + at / 2] = packFloat2x16(f16vec2(four.xy));
            encoded.at[start + at / 2 + 1] = packFloat2x16(f16vec2(four.zw));
        }
    }
}
