// One thread's share of a read: from a chunk's location to its elements in the result.
#pragma once

#include "codecs/chain.h"
#include "read/plan.h"
#include "read/supplies.h"

namespace slabwise {

// All pointers and references are borrowed for the length of the read.
struct Read {
    const Plan& plan;
    const Location* locations;  // one for each of the plan's chunks
    Source source;
    Transfer transfer;
    uint8_t* out;
    bool use_cache;
};

class ChunkReader {
public:
    // With `map`, a Mapping::Guard must outlive this.
    ChunkReader(const Read& read, Workspace& workspace, bool map = false);
    ~ChunkReader() { publish(workspace_.tally); }

    // Reads one of `parts` parts of each of the plan's chunks [first, stop).
    void run(int64_t first, int64_t stop, int64_t part, int64_t parts);

    // What reading one chunk would cost with an empty cache.
    Tally measure(int64_t chunk);

private:
    template <class Work>
    void naming_the_chunk(Work work);
    Extent stored() const;
    bool is_small(const Location& location) const;
    void read_with_neighbours();
    void read_one();
    void read_unfiltered(const Extent& chunk);
    void read_whole(const Chain& chain);
    void read_blocks(const Chain& chain, std::shared_ptr<DecodedChunk> kept);
    void take(const uint8_t* chunk, int64_t shuffled_by);

    const Read& read_;
    const Layout& layout_;
    Workspace& workspace_;
    JoinedReads joined_;
    std::optional<Mapping> mapping_;
    int64_t chunk_ = 0, stop_ = 0, key_ = -1;
    Box box_;
};

}  // namespace slabwise
