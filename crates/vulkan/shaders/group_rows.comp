#version 460
#extension GL_GOOGLE_include_directive : require
// Lists the choices by expert, and cuts each expert's into tiles. Their order changes no result.

#include "common.glsl"

const uint MAX_EXPERTS = 2048;

layout(push_constant) uniform Arguments {
    Words choices;
    MutableQuads tiles;
    MutableWords order;
    uint count;
    uint experts;
    uint height;
};

// Each expert's number of choices, and then the next free place for one.
shared uint places[MAX_EXPERTS];
shared uint placed, tile_count;

void main() {
    for (uint expert = THREAD; expert < experts; expert += THREADS) places[expert] = 0;
    if (THREAD == 0) placed = tile_count = 0;
    barrier();
    for (uint choice = THREAD; choice < count; choice += THREADS) atomicAdd(places[choices.at[2 * choice]], 1);
    barrier();
    for (uint expert = THREAD; expert < experts; expert += THREADS) {
        uint rows = places[expert], start = atomicAdd(placed, rows);
        uint tile = atomicAdd(tile_count, (rows + height - 1) / height);
        for (uint first = 0; first < rows; first += height) {
            tiles.at[++tile] = uvec4(expert, start + first, min(height, rows - first), 0);
        }
        places[expert] = start;
    }
    barrier();
    for (uint choice = THREAD; choice < count; choice += THREADS) {
        order.at[atomicAdd(places[choices.at[2 * choice]], 1)] = choice;
    }
    if (THREAD == 0) tiles.at[0] = uvec4(tile_count);
}
