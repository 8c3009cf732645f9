// Sharing a read among threads, within a memory budget.
#pragma once

#include "base/threads.h"
#include "read/chunk_reader.h"

namespace slabwise {

struct Budget {
    int threads;
    int64_t memory_bytes;  // one thread runs even if it needs more
};

void run_read(const Read& read, Budget budget, const Poll& poll);
Tally measure_read(const Read& read);

// Adds the stored bytes that a read needs, and returns its Read::held.
std::vector<std::shared_ptr<DecodedChunk>> list_read(const Read& read, Stretches& stretches);

}  // namespace slabwise
