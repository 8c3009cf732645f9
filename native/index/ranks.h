// Numbers in the order of a B-tree's keys, which are 8-byte coordinates in a grid of chunks.
#pragma once

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "base/failure.h"

namespace slabwise {

[[noreturn]] inline void bad_index(const std::string& cause) { damaged("has a damaged chunk index: " + cause); }

class Ranks {
public:
    // Coordinates go in steps of `sides`.
    Ranks(const std::vector<uint64_t>& sides, const std::vector<uint64_t>& grid) : axes_(grid.size()) {
        require(sides.size() == grid.size(), "wrong number of axes");
        uint64_t step = 2;
        for (size_t axis = grid.size(); axis--; step *= grid[axis]) {
            require(sides[axis] > 0, "impossible sides");
            axes_[axis] = {sides[axis], grid[axis], step};
        }
    }

    int64_t key_bytes() const { return 8 * axes_.size(); }

    // Twice the chunk's place in the grid, or for one outside, the odd number that keeps the order.
    int64_t of(const uint8_t* key) const {
        uint64_t rank = 0;
        bool outside = false;
        for (const Axis& axis : axes_) {
            uint64_t at = load<uint64_t>(key);
            if (at && axis.side > 1) {
                if (at % axis.side) bad_index("a chunk lies off the grid");
                at /= axis.side;
            }
            if (!outside) rank += std::min(at, axis.count) * axis.step;
            outside |= at >= axis.count;
            key += 8;
        }
        return int64_t(rank - outside);
    }

private:
    struct Axis {
        uint64_t side, count, step;
    };
    std::vector<Axis> axes_;
};

}  // namespace slabwise
