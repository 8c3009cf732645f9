// A selection cut along chunk borders. Each axis of the result is a lane, each lane is a list of segments, and each
// combination of one segment from every lane is one chunk. So a plan is small however many chunks it covers.
#pragma once

#include <vector>

#include "read/box.h"
#include "read/layout.h"

namespace slabwise {

class Plan {
public:
    // The layout must outlive the plan. Every axis needs a lane; no lane may be empty.
    Plan(const Layout& layout, int64_t out_item_bytes) : layout(layout), out_item_bytes_(out_item_bytes) {}

    void add_range(int axis, int64_t start, int64_t step, int64_t count, int64_t to_step);

    // Points on one or more axes, of which `axis` varies slowest. The columns are borrowed, and sorted by key, then
    // offset. Positions count along a result axis of `extent` elements.
    void add_picks(int axis, const int64_t* keys, const int64_t* offsets, const int64_t* positions, int64_t count,
                   int64_t extent, int64_t to_step);

    void finish();

    int64_t chunks() const { return chunks_; }
    int64_t elements() const { return elements_; }
    void keys(int64_t* to) const;
    int64_t describe(int64_t chunk, Box& box) const;  // returns the chunk's key

    // How many of the next `most` chunks take a box with the same loops as this one's, and how far each is moved.
    int64_t alike_after(int64_t chunk, int64_t most, int64_t* from_shifts, int64_t* to_shifts) const;

    const Layout& layout;

private:
    struct Segment {
        int64_t key, from, to;
        Loop loop;
        bool whole;
    };
    struct Lane {
        int axis;
        size_t first, count;  // in segments_
    };

    size_t open_lane(int64_t segments);  // returns the place of its first
    void close_lane(int axis, size_t first, int64_t elements, int64_t furthest);

    int64_t out_item_bytes_;
    std::vector<Segment> segments_;
    std::vector<Lane> lanes_;
    Segment shared_{0, 0, 0, {}, true};  // the sum of the lanes that hold one element
    int64_t chunks_ = 1, elements_ = 1, furthest_ = 0;
};

}  // namespace slabwise
