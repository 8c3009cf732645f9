// Moving a Box out of a chunk whose bytes cost something to get, asking only for those that it needs.
#pragma once

#include "store/source.h"
#include "copy/box.h"
#include "copy/transfer.h"

namespace slabwise {

// A chunk's decoded bytes, by range.
class ChunkBytes {
public:
    struct Costs {
        int64_t gap_bytes;     // a gap up to this is cheaper to fetch than to skip
        int64_t direct_bytes;  // a run from this length on is best fetched straight into the result
    };

    explicit ChunkBytes(Costs costs) : costs(costs) {}
    virtual ~ChunkBytes() = default;

    // Valid until the next call. Null if it only counts what is asked of it.
    virtual const uint8_t* view(int64_t start, int64_t stop) = 0;
    virtual void copy(int64_t start, int64_t stop, uint8_t* to) = 0;

    const Costs costs;
};

void gather(const Box& box, ChunkBytes& decoded, const Transfer& transfer, uint8_t* out);

// The bytes that gather() would ask for, in whole blocks of `block_bytes`.
int64_t count_gathered(const Box& box, ChunkBytes::Costs costs, const Transfer& transfer, int64_t block_bytes);

}  // namespace slabwise
