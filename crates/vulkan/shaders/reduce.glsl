// Reductions over a workgroup, in a fixed order. Every thread must call them.

shared vec2 reductions[THREADS / SUBGROUP];

// The sum of `x` and the largest `y`.
vec2 sum_and_max(vec2 value) {
    value = vec2(subgroupAdd(value.x), subgroupMax(value.y));
    barrier();
    if (subgroupElect()) reductions[gl_SubgroupID] = value;
    barrier();
    vec2 total = reductions[0];
    for (uint index = 1; index < THREADS / SUBGROUP; index++) {
        total = vec2(total.x + reductions[index].x, max(total.y, reductions[index].y));
    }
    return total;
}

float workgroup_sum(float value) { return sum_and_max(vec2(value, 0.0)).x; }
