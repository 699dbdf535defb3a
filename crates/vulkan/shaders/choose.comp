#version 460
#extension GL_GOOGLE_include_directive : require
// Lists the best groups of row x in rising order. It finds the lowest score that is taken by its digits, from the
// highest, and each thread then writes the winners of its own stretch of groups.

#include "common.glsl"
#include "step.glsl"

const uint DIGIT_BITS = 11, BINS = 1u << DIGIT_BITS;

layout(push_constant) uniform Arguments {
    Words runs;
    Quads scores;
    MutableFloats chosen;
    uint run_index;
    uint first_row;
    uint group_len;
    uint budget;
    uint stride;
};

shared uint counts[BINS];
shared uvec2 subgroup_sums[THREADS / SUBGROUP];
// The digits of the lowest score so far, and how many groups with those digits are taken.
shared uint lowest, wanted;

// The sum of the earlier threads' values.
uvec2 sum_before(uvec2 value) {
    uvec2 before = subgroupExclusiveAdd(value), later = uvec2(0);
    barrier();
    if (gl_SubgroupInvocationID == SUBGROUP - 1) subgroup_sums[gl_SubgroupID] = before + value;
    barrier();
    for (uint index = gl_SubgroupInvocationID; index < gl_SubgroupID; index += SUBGROUP) later += subgroup_sums[index];
    return before + subgroupAdd(later);
}

// Unsigned numbers in the order of four scores, with both zeros equal.
uvec4 ranks_at(uint group) {
    uvec4 bits = scores.at[(gl_WorkGroupID.x * stride + group) / 4];
    return mix(bits | 0x80000000u, 0u - bits, greaterThan(bits, uvec4(0x80000000u)));
}

// Runs `body` with the `rank` of each group `quad + part`, for quads that are `apart`.
#define EACH_RANK(first, end, apart, body) for (uint quad = first; quad < end; quad += apart) { \
    uvec4 ranks = ranks_at(quad); \
    EACH(part, 4) if (quad + part < end) { uint rank = ranks[part]; body } }

void main() {
    uint complete = (run_at(runs, run_index).cached_len + first_row + gl_WorkGroupID.x + 1) / group_len;
    uint start = gl_WorkGroupID.x * budget;
    if (complete <= budget) {
        for (uint at = THREAD; at < budget; at += THREADS) chosen.at[start + at] = at < complete ? float(at) : -1.0;
        return;
    }
    uint stretch = (complete + 4 * THREADS - 1) / (4 * THREADS) * 4, first = THREAD * stretch, end = min(complete, first + stretch);
    uint prefix = 0, left = budget;
    [[dont_unroll]] for (uint known = 0; known < 32; known += DIGIT_BITS) {
        uint mask = ~(0xFFFFFFFFu >> known);
        for (uint bin = THREAD; bin < BINS; bin += THREADS) counts[bin] = 0;
        barrier();
        // The highest digit has the first bin.
        EACH_RANK(4 * THREAD, complete, 4 * THREADS, if ((rank & mask) == prefix) atomicAdd(counts[BINS - 1 - (rank << known >> 32 - DIGIT_BITS)], 1);)
        barrier();
        uint own = 0;
        EACH(bin, BINS / THREADS) own += counts[THREAD * (BINS / THREADS) + bin];
        uint above = sum_before(uvec2(own, 0)).x;
        EACH(index, BINS / THREADS) {
            uint bin = THREAD * (BINS / THREADS) + index;
            if (above < left && left <= above + counts[bin]) {
                lowest = prefix | BINS - 1 - bin << 32 - DIGIT_BITS >> known;
                wanted = left - above;
            }
            above += counts[bin];
        }
        barrier();
        prefix = lowest;
        left = wanted;
    }

    // Groups above the lowest score, and at it.
    uvec2 found = uvec2(0);
    EACH_RANK(first, end, 4, found += uvec2(rank > prefix, rank == prefix);)
    found = sum_before(found);
    EACH_RANK(first, end, 4,
        if (rank > prefix || rank == prefix && found.y < left) chosen.at[start + found.x + min(found.y, left)] = float(quad + part);
        found += uvec2(rank > prefix, rank == prefix);
    )
}
