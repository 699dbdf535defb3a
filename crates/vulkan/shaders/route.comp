#version 460
#extension GL_GOOGLE_include_directive : require
// Chooses the experts of row x. A choice is an expert and its weight, and a row's are in order of rank.

#include "common.glsl"
#include "reduce.glsl"

// The most experts, as `experts.rs` has it.
const uint MAX_EXPERTS = 2048;

layout(push_constant) uniform Arguments {
    Floats logits;
    Floats bias;
    MutableWords choices;
    // For a lone row, whose choices need no grouping: what `group_rows.comp` would write.
    MutableQuads tiles;
    MutableWords order;
    uint experts;
    uint chosen;
    uint softmax;
    uint normalise;
    float scale;
};

shared float scores[MAX_EXPERTS];
shared float ranks[MAX_EXPERTS];

// How many experts come before this one.
uint place_of(uint expert) {
    uint place = 0;
    float rank = ranks[expert];
    for (uint first = 0; first < experts && place < chosen; first += 16) {
        [[unroll]] for (uint other = first, index = 0; index < 16; index++, other++) {
            place += uint(other < expert ? ranks[other] >= rank : ranks[other] > rank);
        }
    }
    return place;
}

void main() {
    uint start = gl_WorkGroupID.x * experts;
    float largest = -3e38, total = 0.0;
    if (softmax != 0) {
        for (uint at = THREAD; at < experts; at += THREADS) largest = max(largest, logits.at[start + at]);
        largest = sum_and_max(vec2(0.0, largest)).y;
        for (uint at = THREAD; at < experts; at += THREADS) total += exp(logits.at[start + at] - largest);
        total = workgroup_sum(total);
    }
    for (uint at = THREAD; at < (experts + 15) / 16 * 16; at += THREADS) {
        float rank = -3e38;
        if (at < experts) {
            float logit = logits.at[start + at];
            scores[at] = softmax != 0 ? exp(logit - largest) / total : sigmoid(logit);
            rank = scores[at] + (GIVEN(bias) ? bias.at[at] : 0.0);
        }
        // A NaN must still have a place of its own, or a choice would be left unwritten.
        ranks[at] = isnan(rank) ? -3e38 : max(rank, -3e38);
    }
    barrier();

    uint places[MAX_EXPERTS / THREADS];
    total = 0.0;
    for (uint at = THREAD; at < experts; at += THREADS) {
        places[at / THREADS] = place_of(at);
        if (places[at / THREADS] < chosen) total += scores[at];
    }
    float factor = scale / (normalise != 0 ? workgroup_sum(total) + 1e-20 : 1.0);
    for (uint at = THREAD; at < experts; at += THREADS) {
        uint place = places[at / THREADS], choice = gl_WorkGroupID.x * chosen + place;
        if (place >= chosen) continue;
        choices.at[2 * choice] = at;
        choices.at[2 * choice + 1] = floatBitsToUint(scores[at] * factor);
        if (!GIVEN(tiles)) continue;
        if (place == 0) tiles.at[0] = uvec4(chosen);
        tiles.at[1 + place] = uvec4(at, place, 1, 0);
        order.at[place] = place;
    }
}
