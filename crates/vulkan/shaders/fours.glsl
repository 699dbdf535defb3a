// Four neighbouring channels to a thread.

layout(buffer_reference, buffer_reference_align = 4) readonly restrict buffer Four { vec4 value; };
layout(buffer_reference, buffer_reference_align = 4) buffer MutableFour { vec4 value; };
layout(buffer_reference, buffer_reference_align = 8) readonly restrict buffer FourHalves { f16vec4 at[]; };

// The channels from `at` of the row that starts at `start`, and zeros past its `width`.
vec4 load_four(Floats values, uint start, uint at, uint width) {
    if (at + 4 <= width) return Four(uint64_t(values) + 4 * (start + at)).value;
    vec4 four = vec4(0.0);
    [[unroll]] for (uint index = 0; index < 3; index++) {
        if (at + index < width) four[index] = values.at[start + at + index];
    }
    return four;
}

void store_four(MutableFloats values, uint start, uint at, uint width, vec4 four, bool accumulate) {
    if (at + 4 <= width) {
        MutableFour place = MutableFour(uint64_t(values) + 4 * (start + at));
        place.value = accumulate ? place.value + four : four;
        return;
    }
    [[unroll]] for (uint index = 0; index < 3; index++) {
        uint place = start + at + index;
        if (at + index < width) values.at[place] = accumulate ? values.at[place] + four[index] : four[index];
    }
}

shared float exchanged[SUBGROUP < 32 ? THREADS : 1];

// EXL3's transform of the 128 channels that each 32 threads hold. Every thread must call it.
vec4 hadamard(vec4 four) {
    precise vec4 values = four * inversesqrt(128.0);
    values = vec4(values.xz + values.yw, values.xz - values.yw).xzyw;
    values = vec4(values.xy + values.zw, values.xy - values.zw);
    [[unroll]] for (uint stride = 1; stride < 32; stride *= 2) {
        vec4 other;
        if (stride < SUBGROUP) {
            other = subgroupShuffleXor(values, stride);
        } else {
            [[unroll]] for (uint index = 0; index < 4; index++) {
                barrier();
                exchanged[THREAD] = values[index];
                barrier();
                other[index] = exchanged[THREAD ^ stride];
            }
        }
        values = (THREAD & stride) == 0 ? other + values : other - values;
    }
    return values;
}
