// An indexer's pooled keys. A page is `[eight channels, group]`, so that neighbouring threads read neighbours.

#include "step.glsl"

layout(constant_id = 3) const uint WIDTH = 128;
// Two for f16, or four.
layout(constant_id = 4) const uint ELEMENT_BYTES = 2;
layout(constant_id = 5) const uint GROUP_LEN = 4;

const uint PADDED_WIDTH = (WIDTH + 31) / 32 * 32, PAGE_GROUPS = PAGE_TOKENS / GROUP_LEN;
// From eight of a group's channels to its next eight.
const uint STRIDE_BYTES = PAGE_GROUPS * 8 * ELEMENT_BYTES;

uint64_t pooled_address(Words runs, uint64_t chunks, uint shift, Run run, uint group) {
    uint page = runs.at[run.pages + group / PAGE_GROUPS];
    return page_address(chunks, shift, page, PADDED_WIDTH / 8 * STRIDE_BYTES) + group % PAGE_GROUPS * 8 * ELEMENT_BYTES;
}
