// The first two stages of a read: a piece's plan, and the location of each of its chunks.
#pragma once

#include "plan/chunk_reader.h"

namespace slabwise {

struct Request {
    Piece piece;
    Transfer transfer;
    uint8_t* out;  // borrowed; null for a sink that stores nothing in the host's memory
    Destination destination = {};
};

// Some of the located chunks, which lie in one object.
struct Run {
    int64_t first, stop;
    int64_t object;  // negative for unwritten chunks that belong to none
};

class Located {
public:
    // `to_read` is the file, where the chunks are about to be read from it. The request is borrowed.
    Located(const Request& request, bool use_cache, int threads, const Source& to_read = {});

    Read read(const Run& run, const Source& source) const;
    void sort_by_address(const Run& run);

    // Runs the step. If it fails, the run's object and a chunk are added to the Failure.
    template <class Step>
    void naming(const Run& run, Step step) const try {
        step();
    } catch (Failure& failure) {
        if (Box box; failure.chunk < 0) failure.chunk = plan.describe(numbers[run.first], box);
        if (failure.object < 0) failure.object = run.object;
        throw;
    }

    Plan plan;
    std::vector<int32_t> numbers;     // of the plan's chunks, object by object
    std::vector<Location> locations;  // in the same order
    std::vector<Run> runs;            // only for an array that has Objects

private:
    template <class Rank>
    void sort(const Run& run, Rank rank);

    const Request& request_;
    bool use_cache_;
};

}  // namespace slabwise
