// A selection of one array, or a part of one, with the place of each element in the result.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "plan/layout.h"

namespace slabwise {

// Points on one or more axes, sorted by chunk and by their offset in it. A position counts along the result.
struct Points {
    std::vector<int64_t> keys, offsets, positions;
};

// What one axis of the result takes: `count` ascending indices of `axis`, or that many points from `start` on.
struct Indexer {
    int axis;  // for points, the one of theirs that varies slowest
    int64_t start, step, count, to_step;
    std::shared_ptr<const Points> points;
};

class Piece {
public:
    // The layout must outlive the piece. Each of its axes needs an indexer, and none may be empty.
    explicit Piece(const Layout& layout) : layout(&layout) { indexers.reserve(layout.rank()); }

    void add_range(int axis, int64_t start, int64_t step, int64_t count, int64_t to_step);
    void add_points(const std::vector<int>& axes, const std::vector<const int64_t*>& columns, int64_t count,
                    int64_t to_step);

    double elements() const;
    double chunks() const;
    int64_t chunks_along(const Indexer& indexer) const;

    // Two pieces in storage order, cut at a chunk's border.
    std::optional<std::pair<Piece, Piece>> halves() const;

    const Layout* layout;
    std::vector<Indexer> indexers;  // from the slowest axis to the fastest
    int64_t to = 0;                 // in the result, of the first element of each range

private:
    void add(Indexer indexer);
    void narrow(size_t indexer, int64_t first, int64_t count);
    int64_t border_near_middle(const Indexer& indexer) const;
    std::pair<Piece, Piece> split(size_t which, int64_t count) const;
};

}  // namespace slabwise
