// What the encoder and the products agree on. `matmul/` has the same numbers.

// A matrix. Only EXL3 has scales.
struct Member {
    uint64_t weights;
    FourHalves input_scales;
    FourHalves output_scales;
    // Tells formats apart.
    uint tag;
};
layout(buffer_reference, buffer_reference_align = 8) readonly restrict buffer Members { Member at[]; };

// The forms of a row of activations, for each group of 32. Four more words end the row.
// 32 floats.
const uint FLOATS = 0;
// 32 halves. The row ends with their scale.
const uint HALVES = 1;
// 32 signed bytes, their scale, and the sums of the values of the first half, the second and both.
const uint BYTES = 2;
// The same with each byte four times over.
const uint REPEATED = 3;

uint group_quads(uint form) { return form == FLOATS ? 8 : form == HALVES ? 4 : form == BYTES ? 3 : 9; }
