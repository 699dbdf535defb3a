// The batch, as `step.rs` writes it.

struct Run {
    uint first_row;
    uint rows;
    uint cached_len;
    uint slot;
    // Where its page table starts among the words of the runs.
    uint pages;
};

Run run_at(Words runs, uint index) {
    uint at = 5 * index;
    return Run(runs.at[at], runs.at[at + 1], runs.at[at + 2], runs.at[at + 3], runs.at[at + 4]);
}
