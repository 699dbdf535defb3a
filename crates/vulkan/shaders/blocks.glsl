// ggml's quantized blocks. Offsets are those of a block once `matmul/format.rs` has moved its head to its end.

// 32 weights, each `scale * code + offset` with the factors of its 16. A code is a signed byte.
struct Group {
    uvec4 codes[2];
    vec2 scales;
    vec2 offsets;
};

const bool SCALES_DIFFER = FORMAT == Q2_K || FORMAT == Q3_K || FORMAT == Q6_K || FORMAT == IQ2_XS
    || FORMAT == IQ2_S || FORMAT == IQ1_M;
// Named, because glslang emits invalid code for a constant `a || b && c`.
const bool K_QUANT = FORMAT >= Q2_K && FORMAT <= Q6_K;
const bool HAS_OFFSETS = FORMAT < Q8_0 || K_QUANT || FORMAT == Q2_0 || FORMAT == IQ1_S || FORMAT == IQ1_M;

const uint LOW_BITS = 0x01010101u, NIBBLES = 0x0F0F0F0Fu;

// A word of the format's codebook.
uint grid(uint index);

Group centred(uvec4 codes[2], vec2 scales, float centre) { return Group(codes, scales, -centre * scales); }

uvec4[2] nibbles(uvec4 quad) { return uvec4[](quad & NIBBLES, quad >> 4 & NIBBLES); }

// A field of each of the 32 bytes from `at`.
uvec4[2] fields(uint at, uint shift, uint mask) {
    return uvec4[](quad_at(at) >> shift & mask * LOW_BITS, quad_at(at + 16) >> shift & mask * LOW_BITS);
}

uvec4[2] joined(uvec4 low[2], uvec4 high[2], uint shift) {
    return uvec4[](low[0] | high[0] << shift, low[1] | high[1] << shift);
}

// The lowest four bits, one to a byte.
uint spread(uint word) { return (word & 15u) * 0x00204081u & LOW_BITS; }

uvec4[2] spread_word(uint word) {
    uvec4 spreads[2];
    [[unroll]] for (uint index = 0; index < 8; index++) spreads[index / 4][index % 4] = spread(word >> 4 * index);
    return spreads;
}

// The levels of 32 nibbles. The codebook has both of a byte's, 16 bits apart.
uvec4[2] levels(uvec4 quad) {
    uvec4 codes[2];
    [[unroll]] for (uint index = 0; index < 4; index++) {
        uint first = grid(bits(quad[index], 0, 8)) | grid(bits(quad[index], 8, 8)) << 8;
        uint second = grid(bits(quad[index], 16, 8)) | grid(quad[index] >> 24) << 8;
        codes[0][index] = first & 0xFFFFu | second << 16;
        codes[1][index] = first >> 16 | second & 0xFFFF0000u;
    }
    return codes;
}

// Two neighbouring nibbles `n`, as `2n + 1`.
vec2 odd_pair(uint word) { return vec2(2 * (word & 15u) + 1, 2 * bits(word, 4, 4) + 1); }

// Adds the eighth sign, which makes the count of minus signs even.
uint even_signs(uint seven) { return seven | (bitCount(seven) & 1) << 7; }

// Sets run `run` of eight weights. No magnitude is zero, so negating one carries nothing.
void set_signed(inout uvec4 codes[2], uint run, uvec2 magnitudes, uint signs) {
    [[unroll]] for (uint part = 0; part < 2; part++) {
        uint negative = spread(signs >> 4 * part);
        codes[run / 2][run % 2 * 2 + part] = (magnitudes[part] ^ ((negative << 8) - negative)) + negative;
    }
}

// Likewise from the nibbles 0 to 2 of a ternary entry, as eight times their value, shifted, plus 9.
void set_ternary(inout uvec4 codes[2], uint run, uint index, uint down) {
    uint entry = grid(index), shift = down != 0 ? 0u : 2 * LOW_BITS;
    codes[run / 2][run % 2 * 2] = (entry & NIBBLES) << 3 | shift;
    codes[run / 2][run % 2 * 2 + 1] = entry >> 1 & NIBBLES << 3 | shift;
}

uvec2 grid_pair(uint index) { return uvec2(grid(2 * index), grid(2 * index + 1)); }

Group k_quant(uint group) {
    if (FORMAT == Q4_K || FORMAT == Q5_K) {
        uvec4 head = quad_at(0), codes[2] = fields((FORMAT == Q4_K ? 16 : 48) + group / 2 * 32, group % 2 * 4, 15);
        if (FORMAT == Q5_K) codes = joined(codes, fields(16, group, 1), 4);
        uvec3 packed = head.yzw >> group % 4 * 8;
        uvec2 factors = group < 4 ? packed.xy & 63u : uvec2(packed.z, packed.z >> 4) & 15u | packed.xy >> 2 & 48u;
        vec2 scaled = vec2(factors) * unpackHalf2x16(head.x);
        return Group(codes, scaled.xx, -scaled.yy);
    }
    uint two_bits = group / 4 * 32, shift = group % 4 * 2;
    if (FORMAT == Q2_K) {
        uvec2 packed = uvec2(short_at(body(2 * group))) >> uvec2(0, 8);
        vec2 factors = unpackHalf2x16(word_at(tail(0)));
        return Group(fields(16 + two_bits, shift, 3), vec2(packed & 15u) * factors.x, -vec2(packed >> 4 & 15u) * factors.y);
    }
    if (FORMAT == Q3_K) {
        uvec2 low = uvec2(short_at(tail(group % 4 * 2)) >> group / 4 * 4) >> uvec2(0, 8) & 15u;
        uvec2 high = uvec2(short_at(tail(8 + group % 2 * 2)) >> group / 2 * 2) >> uvec2(0, 8) & 3u;
        vec2 scales = (vec2(low | high << 4) - 32.0) * half_at(tail(12));
        return centred(joined(fields(32 + two_bits, shift, 3), fields(0, group, 1), 2), scales, 4.0);
    }
    uvec4 low[2] = fields(group / 4 * 64 + group % 2 * 32, group / 2 % 2 * 4, 15);
    vec2 scales = vec2(unpack8(int16_t(short_at(body(192 + 2 * group))))) * half_at(tail(0));
    return centred(joined(low, fields(128 + two_bits, shift, 3), 4), scales, 32.0);
}

Group ternary(uint group) {
    uvec4 codes[2];
    uint indices = word_at(body(4 * group)), upper = short_at(body(32 + 2 * group));
    [[unroll]] for (uint run = 0; run < 4; run++) {
        uint high = bits(upper, (FORMAT == IQ1_S ? 3 : 4) * run, 3);
        set_ternary(codes, run, bits(indices, 8 * run, 8) | high << 8, bits(upper, FORMAT == IQ1_S ? 15 : 4 * run + 3, 1));
    }
    if (FORMAT == IQ1_S) return centred(codes, vec2(float(2 * bits(upper, 12, 3) + 1) * half_at(tail(0)) / 8.0), 9.0);
    // The block's scale is spread over the top nibbles of the four halves that hold its groups' scales.
    uvec2 packed = pair_at(tail(0));
    uint scale = bits(packed.x, 12, 4) | packed.x >> 28 << 4 | bits(packed.y, 12, 4) << 8 | packed.y >> 28 << 12;
    uvec2 factors = uvec2((group < 4 ? packed.x : packed.y) >> group / 2 % 2 * 16 + group % 2 * 6) >> uvec2(0, 3) & 7u;
    return centred(codes, vec2(2 * factors + 1) * unpackHalf2x16(scale).x / 8.0, 9.0);
}

Group signed_grid(uint group) {
    uvec4 codes[2];
    vec2 scales;
    if (FORMAT == IQ2_S) {
        uint indices = word_at(body(4 * group)), signs = word_at(body(32 + 4 * group)), high = byte_at(body(64 + group));
        [[unroll]] for (uint run = 0; run < 4; run++) {
            set_signed(codes, run, grid_pair(bits(indices, 8 * run, 8) | bits(high, 2 * run, 2) << 8), signs >> 8 * run);
        }
        return centred(codes, odd_pair(byte_at(body(72 + group))) * half_at(tail(0)) / 8.0, 0.0);
    }
    uvec2 words = pair_at(body(8 * group));
    if (FORMAT == IQ2_XXS) {
        [[unroll]] for (uint run = 0; run < 4; run++) {
            set_signed(codes, run, grid_pair(bits(words.x, 8 * run, 8)), even_signs(bits(words.y, 7 * run, 7)));
        }
        scales = odd_pair(words.y >> 28).xx * half_at(tail(0)) / 8.0;
    } else if (FORMAT == IQ2_XS) {
        [[unroll]] for (uint run = 0; run < 4; run++) {
            uint word = words[run / 2] >> run % 2 * 16;
            set_signed(codes, run, grid_pair(word & 511u), even_signs(bits(word, 9, 7)));
        }
        scales = odd_pair(byte_at(tail(group))) * half_at(tail(8)) / 8.0;
    } else if (FORMAT == IQ3_XXS) {
        uint signs = word_at(body(64 + 4 * group));
        [[unroll]] for (uint run = 0; run < 4; run++) {
            uvec2 indices = uvec2(words[run / 2]) >> uvec2(0, 8) + run % 2 * 16 & 255u;
            set_signed(codes, run, uvec2(grid(indices.x), grid(indices.y)), even_signs(bits(signs, 7 * run, 7)));
        }
        scales = odd_pair(signs >> 28).xx * half_at(tail(0)) / 4.0;
    } else {
        uint64_t at = group < 6 ? body(72 + 4 * group) : tail(4 * group - 24);
        uint signs = short_at(at) | short_at(at + 2) << 16, high = byte_at(body(64 + group));
        [[unroll]] for (uint run = 0; run < 4; run++) {
            uvec2 indices = uvec2(words[run / 2]) >> uvec2(0, 8) + run % 2 * 16 & 255u;
            indices |= (uvec2(high) >> uvec2(0, 1) + 2 * run & 1u) << 8;
            set_signed(codes, run, uvec2(grid(indices.x), grid(indices.y)), signs >> 8 * run);
        }
        scales = odd_pair(byte_at(tail(8 + group / 2)) >> group % 2 * 4).xx * half_at(tail(12));
    }
    return centred(codes, scales, 0.0);
}

// One of the current block's groups.
Group decode_group(uint group) {
    if (K_QUANT) return k_quant(group);
    if (FORMAT == IQ1_S || FORMAT == IQ1_M) return ternary(group);
    if (FORMAT == MXFP4) {
        uint exponent = byte_at(tail(0));
        return centred(levels(quad_at(0)), vec2(uintBitsToFloat(max(exponent, 1) - 1 << 23)), 0.0);
    }
    if (BLOCK_GROUPS == 8 && FORMAT != IQ4_XS) return signed_grid(group);

    vec2 scale = vec2(half_at(tail(0)));
    if (FORMAT == IQ4_XS) {
        uint factor = bits(word_at(tail(4)), 4 * group, 4) | bits(short_at(tail(2)), 2 * group, 2) << 4;
        return centred(levels(quad_at(16 * group)), (float(factor) - 32.0) * scale, 0.0);
    }
    if (FORMAT == IQ4_NL) return centred(levels(quad_at(0)), scale, 0.0);
    if (FORMAT == Q8_0) return centred(uvec4[](quad_at(0), quad_at(16)), scale, 0.0);
    uvec4 codes[2];
    if (FORMAT == Q2_0) {
        uvec2 words = pair_at(body(8 * group));
        [[unroll]] for (uint part = 0; part < 2; part++) {
            uvec4 bytes = uvec4(unpack8(words[part]));
            bytes |= bytes << 12;
            codes[part] = (bytes | bytes << 6) & 3 * LOW_BITS;
        }
        return centred(codes, scale, 1.0);
    }
    codes = nibbles(quad_at(0));
    if (FORMAT == Q5_0) codes = joined(codes, spread_word(short_at(tail(2)) | short_at(tail(4)) << 16), 4);
    if (FORMAT == Q5_1) codes = joined(codes, spread_word(word_at(tail(4))), 4);
    if (FORMAT == Q4_1 || FORMAT == Q5_1) return Group(codes, scale, vec2(half_at(tail(2))));
    return centred(codes, scale, FORMAT == Q4_0 ? 8.0 : 16.0);
}
