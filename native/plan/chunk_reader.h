// One thread's share of a read: from a chunk's location to its elements in the result.
#pragma once

#include "codecs/chain.h"
#include "plan/plan.h"
#include "plan/chunk_bytes.h"

namespace slabwise {

// For a result on a device. It takes the place of `out`, and the piece's offsets count from the buffer's start.
struct Destination {
    uint64_t buffer = 0;
    int64_t item = 0;  // in its batch, since a device finds a fault only later
};

// Some of a plan's chunks, which lie in one source. All pointers and references are borrowed.
struct Read {
    const Plan& plan;
    int64_t chunks;
    const int32_t* numbers;     // of those chunks in the plan
    const Location* locations;  // one for each of them
    Source source;
    Transfer transfer;
    uint8_t* out;
    bool use_cache;
    Token token;  // under which the caches know this version of the source
    Destination destination;
    bool keeps_starts = true;
    // For each chunk, null or the cached one for which nothing was fetched. The cache may have dropped it since.
    const std::shared_ptr<DecodedChunk>* held = nullptr;
    const Box* part = nullptr;  // if there is one chunk, of which only this is wanted

    int64_t describe(int64_t chunk, Box& box) const {  // returns the chunk's key
        int64_t key = plan.describe(numbers[chunk], box);
        if (part) box = *part;
        return key;
    }

    double elements() const {
        return part ? double(part->elements()) : plan.elements() / double(plan.chunks()) * double(chunks);
    }

    std::shared_ptr<DecodedChunk> cached(int64_t key) const {
        auto kept = use_cache ? decoded_chunks().find(token, key) : nullptr;
        return kept && kept->size == plan.layout.chunk_bytes ? kept : nullptr;
    }

    // A remote chunk is cached whole, since its other blocks would cost another transfer.
    bool decodes_single_blocks() const { return !(source.parts && use_cache); }
};

// Stretches of a file, as pairs of start and stop. One that begins in or soon after the last extends that.
struct Stretches {
    int64_t max_gap_bytes, most;
    std::vector<int64_t> ends = {};

    struct TooMany {};
    void add(int64_t start, int64_t stop);
};

// One of `parts` parts of each of the read's chunks [first, stop).
struct Task {
    int64_t first, stop, part, parts;
};

// A read cut into tasks: either of `batch` chunks each, or of one of `parts` parts of a chunk.
struct Tasks {
    int64_t chunks, batch, parts;

    int64_t count() const { return ceil_div(chunks, batch) * parts; }
    Task operator[](int64_t index) const {
        int64_t first = index / parts * batch;
        return {first, std::min(chunks, first + batch), index % parts, parts};
    }
};

class ChunkReader {
public:
    ChunkReader(const Read& read, Workspace& workspace, Mapping* mapping = nullptr);
    ~ChunkReader() { publish(workspace_.tally); }

    void run(const Task& task);

    // For a sink that picks the memory for each box of a task's chunks. They are complete only after `finish`.
    void read(const Task& task, int64_t chunk, int64_t key, const Box& box, uint8_t* out);
    void finish();

    // What reading one chunk would cost with an empty cache.
    Tally measure(int64_t chunk);

    // Adds the stored bytes that reading one chunk needs. If it is cached, there are none, and it is returned.
    std::shared_ptr<DecodedChunk> list(int64_t chunk, Stretches& stretches);

    // Adds the stored bytes that a task will probably read.
    void foresee(const Task& task, Stretches& stretches);

private:
    template <class Step>
    void naming_the_chunk(Step step);
    Extent stored() const;
    Chain chain() const;
    std::shared_ptr<DecodedChunk> list_box(Stretches& stretches, bool guess);
    void guess_blocks(const Extent& chunk, Stretches& stretches) const;
    bool is_small(const Location& location) const;
    void read_with_neighbours();
    bool keeps() const;
    void read_one();
    void read_unfiltered(const Extent& chunk);
    void read_alike();
    void read_whole(const Chain& chain);
    void read_blocks(const Chain& chain, std::shared_ptr<DecodedChunk> kept);
    void take(const uint8_t* chunk, int64_t shuffled_by);

    const Read& read_;
    const Layout& layout_;
    Workspace& workspace_;
    JoinedReads joined_;
    Mapping* mapping_;
    uint8_t* out_;
    int64_t chunk_ = 0, stop_ = 0, key_ = -1;
    Box box_;
};

}  // namespace slabwise
