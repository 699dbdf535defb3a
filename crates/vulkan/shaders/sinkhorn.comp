#version 460
#extension GL_GOOGLE_include_directive : require
// The weights that mix streams, a row to a thread.

#include "common.glsl"

layout(constant_id = 3) const uint N = 4;

layout(push_constant) uniform Arguments {
    MutableFloats values;
    Floats scales;
    Floats bias;
    uint rows;
    uint rounds;
    float epsilon;
};

uint start;

float logit(uint at) { return values.at[start + at] * scales.at[min(at / N, 2)] + bias.at[at]; }

void main() {
    if (gl_GlobalInvocationID.x >= rows) return;
    start = gl_GlobalInvocationID.x * N * (N + 2);
    float shares[N * N];
    EACH(from, N) {
        float largest = -3e38, total = 0.0;
        EACH(to, N) largest = max(largest, shares[from * N + to] = logit((2 + from) * N + to));
        EACH(to, N) total += shares[from * N + to] = exp(shares[from * N + to] - largest);
        EACH(to, N) shares[from * N + to] = shares[from * N + to] / total + epsilon;
    }
    [[dont_unroll]] for (uint round = 0; round < rounds; round++) {
        if (round > 0) EACH(from, N) {
            float total = epsilon;
            EACH(to, N) total += shares[from * N + to];
            EACH(to, N) shares[from * N + to] /= total;
        }
        EACH(to, N) {
            float total = epsilon;
            EACH(from, N) total += shares[from * N + to];
            EACH(from, N) shares[from * N + to] /= total;
        }
    }
    EACH(stream, N) {
        values.at[start + stream] = sigmoid(logit(stream)) + epsilon;
        values.at[start + N + stream] = 2.0 * sigmoid(logit(N + stream));
        EACH(to, N) values.at[start + (2 + stream) * N + to] = shares[stream * N + to];
    }
}
