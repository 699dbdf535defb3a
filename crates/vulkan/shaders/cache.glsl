// Keys and values in pages of 64 tokens. A page holds each head's keys and then its values. Either is
// `[block of 32 channels, token, codes]`, and then, if it is quantized, `[block, token]` of f16 scales.
//
// A cache holds only finite numbers, so that a weight of zero hides whatever a row must not see.

#include "step.glsl"

const uint PAGED = 0, RING = 1, INDEXED = 2;
const uint F32 = 0, F16 = 1, Q8_0 = 2, Q4_0 = 3;

layout(constant_id = 3) const uint REACH = PAGED;
layout(constant_id = 4) const uint KEY_TYPE = F16;
layout(constant_id = 5) const uint KEY_WIDTH = 64;
layout(constant_id = 6) const uint VALUE_TYPE = F16;
layout(constant_id = 7) const uint VALUE_WIDTH = 64;
// Whether the keys are also the values.
layout(constant_id = 8) const uint LATENT = 0;

const uint KEY_BLOCKS = (KEY_WIDTH + 31) / 32, VALUE_BLOCKS = (VALUE_WIDTH + 31) / 32;
const float HALF_MAX = 65504.0;

// What every kernel's arguments start with.
struct Cache {
    Words runs;
    Words row_runs;
    // The table of chunks, or the rings themselves.
    uint64_t pages;
    // Pages for the batch's own rows, while a run is too long for its ring.
    uint64_t fresh;
    // For each row and head, zero, or NaN if that is what its key or value had.
    MutableFloats poison;
    // The table's shift, or the pages in a ring.
    uint paging;
    uint heads;
};

// The keys or the values of a head in a page.
struct Plane {
    uint type;
    uint blocks;
    uint offset;
};

uint code_bytes(Plane plane) { return 128u >> plane.type; }
uint plane_bytes(Plane plane) { return plane.blocks * PAGE_TOKENS * (code_bytes(plane) + (plane.type >= Q8_0 ? 2 : 0)); }

Plane key_plane() { return Plane(KEY_TYPE, KEY_BLOCKS, 0); }
Plane value_plane() { return Plane(VALUE_TYPE, VALUE_BLOCKS, LATENT != 0 ? 0 : plane_bytes(key_plane())); }

// A token's place: the address of its head in its page, a multiple of 128, plus its index there.
uint64_t place_of(Cache cache, Run run, uint token, uint head) {
    uint head_bytes = value_plane().offset + plane_bytes(value_plane()), page_bytes = cache.heads * head_bytes;
    uint64_t page;
    if (REACH != RING) {
        page = page_address(cache.pages, cache.paging, cache.runs.at[run.pages + token / PAGE_TOKENS], page_bytes);
    } else if (cache.fresh != 0 && token >= run.cached_len) {
        token += run.first_row - run.cached_len;
        page = cache.fresh + token / PAGE_TOKENS * page_bytes;
    } else {
        page = cache.pages + (run.slot * cache.paging + token / PAGE_TOKENS % cache.paging) * page_bytes;
    }
    return page + (head * head_bytes + token % PAGE_TOKENS);
}

uint64_t codes_at(Plane plane, uint64_t place, uint channel) {
    uint entry = channel / 32 * PAGE_TOKENS + uint(place) % PAGE_TOKENS;
    return (place & ~127ul) + (plane.offset + entry * code_bytes(plane) + channel % 32 * code_bytes(plane) / 32);
}

uint64_t scale_at(Plane plane, uint64_t place, uint channel) {
    uint entry = channel / 32 * PAGE_TOKENS + uint(place) % PAGE_TOKENS;
    return (place & ~127ul) + (plane.offset + plane.blocks * PAGE_TOKENS * code_bytes(plane) + 2 * entry);
}

layout(buffer_reference, buffer_reference_align = 2) buffer CachedShort { uint16_t value; };
layout(buffer_reference, buffer_reference_align = 8) buffer CachedPair { uvec2 value; };

// The four channels from `channel`, which is inside the blocks.
vec4 cached_four(Plane plane, uint64_t place, uint channel) {
    uint64_t at = codes_at(plane, place, channel);
    if (plane.type == F32) return uintBitsToFloat(Quads(at).at[0]);
    if (plane.type == F16) {
        uvec2 words = CachedPair(at).value;
        return vec4(unpackFloat2x16(words.x), unpackFloat2x16(words.y));
    }
    float scale = float(uint16BitsToFloat16(CachedShort(scale_at(plane, place, channel)).value));
    if (plane.type == Q8_0) return vec4(unpack8(int(Words(at).at[0]))) * scale;
    return (vec4(uvec4(CachedShort(at).value) >> uvec4(0, 4, 8, 12) & 15u) - 8.0) * scale;
}

uvec2 halves_of(vec4 four) { return uvec2(packFloat2x16(f16vec2(four.xy)), packFloat2x16(f16vec2(four.zw))); }

// The eight channels from `channel` as halves, or zeros past the blocks.
uvec4 cached_halves(Plane plane, uint64_t place, uint channel) {
    uint inside = min(channel, 32 * plane.blocks - 8);
    uvec4 halves;
    if (plane.type == F16) {
        halves = Quads(codes_at(plane, place, inside)).at[0];
    } else {
        halves.xy = halves_of(clamp(cached_four(plane, place, inside), -HALF_MAX, HALF_MAX));
        halves.zw = halves_of(clamp(cached_four(plane, place, inside + 4), -HALF_MAX, HALF_MAX));
    }
    return channel == inside ? halves : uvec4(0);
}
