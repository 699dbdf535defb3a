#version 460
#extension GL_GOOGLE_include_directive : require
// Flash attention in f32: the portable twin of `attend_tiles.comp`. A thread is first a key and then four
// channels of the values, for all the tile's queries.

#include "common.glsl"
#include "attention.glsl"

const uint PASSES = (VALUE_WIDTH + 4 * KEYS - 1) / (4 * KEYS);

// `[key, query]` of scores, and then of weights.
shared float scores[KEYS * HEIGHT];
shared float factors[HEIGHT];

void score() {
    precise float products[HEIGHT];
    uint starts[HEIGHT];
    EACH(query, HEIGHT) {
        products[query] = 0.0;
        starts[query] = index_of(query) * KEY_WIDTH;
    }
    [[dont_unroll]] for (uint channel = 0; channel < KEY_WIDTH; channel += 4) {
        vec4 key = cached_four(key_plane(), places[THREAD], channel);
        EACH(query, HEIGHT) {
            vec4 four = KEY_WIDTH % 4 == 0 ? Four(queries + 4 * (starts[query] + channel)).value
                                           : load_four(Floats(queries), starts[query], channel, KEY_WIDTH);
            EACH(index, 4) products[query] = fma(four[index], key[index], products[query]);
        }
    }
    EACH(query, HEIGHT) scores[THREAD * HEIGHT + query] = products[query];
}

void main() {
    if (!start()) return;
    precise vec4 sums[PASSES][HEIGHT];
    EACH(pass, PASSES) EACH(query, HEIGHT) sums[pass][query] = vec4(0.0);

    [[dont_unroll]] for (uint block = first_block; block < end_block; block++) {
        list_keys(block);
        score();
        barrier();
        if (own < HEIGHT) {
            vec4 weights[4];
            EACH(index, 16) weights[index / 4][index % 4] = scores[(THREAD % 4 * 16 + index) * HEIGHT + own];
            float factor = weigh(block, 1.0, weights);
            if (THREAD % 4 == 0) factors[own] = factor;
            EACH(index, 16) scores[(THREAD % 4 * 16 + index) * HEIGHT + own] = weights[index / 4][index % 4];
        }
        barrier();
        EACH(pass, PASSES) EACH(query, HEIGHT) sums[pass][query] *= factors[query];
        [[dont_unroll]] for (uint key = 0; key < KEYS; key++) EACH(pass, PASSES) {
            vec4 value = cached_four(value_plane(), places[key], min(4 * (pass * KEYS + THREAD), 32 * VALUE_BLOCKS - 4));
            EACH(query, HEIGHT) sums[pass][query] = fma(value, vec4(scores[key * HEIGHT + query]), sums[pass][query]);
        }
    }

    float factor = conclude();
    if (!has_sums()) return;
    barrier();
    if (own < HEIGHT && THREAD % 4 == 0) factors[own] = factor;
    barrier();
    EACH(pass, PASSES) EACH(query, HEIGHT) emit(query, 4 * (pass * KEYS + THREAD), sums[pass][query] * factors[query]);
}
