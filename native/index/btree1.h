// HDF5's version 1 B-tree of chunks (III.A.1), which most files use. It has a node for about every 57 chunks, too many
// to decode with NumPy at the speed of the reads.
#pragma once

#include <functional>

#include "base/source.h"
#include "base/threads.h"
#include "index/ranks.h"
#include "read/layout.h"

namespace slabwise {

struct BTree1 {
    // Reads a range for each row of `rows`, which are `row_bytes` long.
    using ReadRows = std::function<void(const std::vector<int64_t>& offsets, const std::vector<int64_t>& sizes,
                                        int64_t row_bytes, uint8_t* rows)>;

    // Both fill in the locations of ascending keys.
    void search(const Source& file, const int64_t* keys, int64_t count, Location* found, int threads,
                const Poll& poll) const;
    void search(int64_t file_bytes, const ReadRows& read_rows, const int64_t* keys, int64_t count, Location* found) const;

    int64_t root, base, address_bytes, most_levels;
    Ranks ranks;
    Token token;  // of this object alone, since its ranks depend on its grid
};

}  // namespace slabwise
