// How one array is cut into chunks, and how those are encoded.
#pragma once

#include <string>
#include <vector>

#include "base/lru.h"
#include "codecs/filter.h"

namespace slabwise {

// One row of the table that Python makes from a chunk index.
struct Location {
    int64_t address;  // negative for a chunk that was never written
    int64_t bytes, skipped_filters;
};

struct Layout {
    Layout(std::vector<int64_t> shape, std::vector<int64_t> chunk_shape, bool fortran, int64_t item_bytes,
           std::vector<Filter> filters, std::string fill, Token token);

    int rank() const { return int(shape.size()); }

    std::vector<int64_t> shape, chunk_shape;
    bool fortran;
    int64_t item_bytes;
    std::vector<Filter> filters;
    std::string fill;  // a whole number of items, repeated through an unwritten chunk
    Token token;

    std::vector<int64_t> byte_steps;  // within a chunk
    std::vector<int64_t> key_steps;   // a chunk's key is its place in the grid, counted in storage order
    int64_t chunk_bytes;
};

}  // namespace slabwise
