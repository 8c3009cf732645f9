// Telling the system what a read is about to need from a file that it has not cached. By itself it reads ahead only in
// a long run, so scattered ranges would wait for the disk one after another.
#pragma once

#include <atomic>
#include <vector>

#include "plan/chunk_reader.h"

namespace slabwise {

class Hints {
public:
    Hints(const Read& read, const Tasks& tasks) : read_(read), tasks_(tasks), given_(tasks.count()) {}

    // Covers this task and the next few. Any thread may call it.
    void before(int64_t task, ChunkReader& reader);

private:
    int64_t give(int64_t task, ChunkReader& reader) const;

    const Read& read_;
    const Tasks& tasks_;
    std::vector<std::atomic<int32_t>> given_;  // for each task, 1 more than the KiB hinted; 0 until it is looked at
};

// Whether each worker reads compressed chunks in long runs, which need no hints.
bool reads_long_runs(const Read& read, int workers);

// Reads through a cold stretch of the file that these small chunks nearly fill. Index nodes lie among them, and once
// those are cached, the system reads the rest in short pieces and small pages, at half the speed.
void sweep_if_dense(const Source& source, const ChunkIndex& index, const int64_t* keys, int64_t count);

}  // namespace slabwise
