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

}  // namespace slabwise
