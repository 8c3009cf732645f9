// Undoing a chunk's filters, last to first.
#pragma once

#include <vector>

#include "codecs/filter.h"

namespace slabwise {

// The filters that one chunk really went through, in the order they were applied.
class Chain {
public:
    static constexpr size_t max_filters = 32;

    // Bit i of `skipped` leaves out filter i. The chunk may lack its last `spare_bytes`.
    Chain(const std::vector<Filter>& filters, uint32_t skipped, int64_t chunk_bytes, int64_t spare_bytes = 0);

    int size() const { return size_; }
    const Filter& first() const { return *filters_[0]; }
    const Filter& operator[](int place) const { return *filters_[place]; }

    // Undoes all but the first `remaining` filters. The result lies in the workspace or the input, or at `to`, which
    // may be given only if what remains keeps the chunk's size, and has room for exactly that.
    Extent undo(Extent data, int remaining, Workspace& workspace, uint8_t* to = nullptr) const;

    void expect_chunk_size(int64_t bytes) const;

    // Refuses a chunk that is too small for what it claims to hold, before any memory is taken for that.
    void expect_stored_size(int64_t bytes) const;

private:
    const Filter* filters_[max_filters];
    int64_t room_[max_filters];  // the most that each filter can have been given
    int size_ = 0;
    uint32_t skipped_;
    int64_t chunk_bytes_, least_bytes_;
};

}  // namespace slabwise
