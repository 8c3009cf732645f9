// Sharing a read among threads, within a memory budget.
#pragma once

#include "base/threads.h"
#include "plan/chunk_reader.h"

namespace slabwise {

struct Budget {
    int threads;
    int64_t memory_bytes;  // one thread runs even if it needs more
    int64_t cache_bytes;   // the most that the cache holds after a read; one that decodes more keeps nothing
};

// What one thread holds while it reads a chunk that is stored in this many bytes.
double bytes_per_worker(const Layout& layout, int64_t stored_bytes);

// Fetches, decodes and stores the chunks of one source.
void run_read(const Read& read, Budget budget);

// The same for a sink that goes through each task itself. Unless `splits_chunks`, a task has whole chunks.
using TaskRunner = std::function<void(ChunkReader&, Workspace&, const Task&)>;
void run_read(const Read& read, Budget budget, bool splits_chunks, const TaskRunner& run_task);

// For a read with parts in `count` sources, which take so many chunks and elements in all. It calls `run_one` with each
// part's number, its worker's, and its share of the budget.
void run_parts(const Layout& layout, int64_t count, double chunks, double elements, Budget budget,
               const std::function<void(int64_t, int, Budget)>& run_one);

}  // namespace slabwise
