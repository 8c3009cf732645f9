#include "plan/piece.h"

#include <algorithm>
#include <numeric>

#include "base/failure.h"

namespace slabwise {
namespace {

// Reorders `order` by `values`, which lie below `limit`, and keeps equal ones in place.
void radix_sort(std::vector<int64_t>& order, const std::vector<int64_t>& values, int64_t limit) {
    constexpr int bits = 11, mask = (1 << bits) - 1;
    std::vector<int64_t> sorted(order.size());
    for (int shift = 0; shift < 63 && (limit - 1) >> shift; shift += bits, order.swap(sorted)) {
        int64_t starts[mask + 2] = {};
        for (int64_t value : values) ++starts[(value >> shift & mask) + 1];
        std::partial_sum(std::begin(starts), std::end(starts), starts);
        for (int64_t at : order) sorted[starts[values[at] >> shift & mask]++] = at;
    }
}

Points sorted_points(const std::vector<int64_t>& keys, const std::vector<int64_t>& offsets) {
    std::vector<int64_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    auto before = [&](int64_t a, int64_t b) {
        return keys[a] != keys[b] ? keys[a] < keys[b] : offsets[a] < offsets[b];
    };
    if (order.size() < 1024) {
        std::sort(order.begin(), order.end(), before);
    } else if (!std::is_sorted(order.begin(), order.end(), before)) {
        for (auto* values : {&offsets, &keys})
            radix_sort(order, *values, *std::max_element(values->begin(), values->end()) + 1);
    }
    Points points{order, order, std::move(order)};
    for (int64_t& key : points.keys) key = keys[key];
    for (int64_t& offset : points.offsets) offset = offsets[offset];
    return points;
}

}  // namespace

void Piece::add_range(int axis, int64_t start, int64_t step, int64_t count, int64_t to_step) {
    require(axis >= 0 && axis < layout->rank() && count > 0 && step != 0, "not a range");
    __int128 last = start + __int128(step) * (count - 1), size = layout->shape[axis];
    require(start >= 0 && start < size && last >= 0 && last < size, "a range leaves the array");
    if (count == 1) step = 1;
    if (step < 0) {  // the source is always read forwards
        start = int64_t(last), step = -step;
        to += (count - 1) * to_step, to_step = -to_step;
    }
    add({axis, start, step, count, to_step, nullptr});
}

void Piece::add_points(const std::vector<int>& axes, const std::vector<const int64_t*>& columns, int64_t count,
                       int64_t to_step) {
    require(count > 0 && !axes.empty() && axes.size() == columns.size(), "no points");
    std::vector<int64_t> keys(count), offsets(count);
    for (size_t turn = 0; turn < axes.size(); ++turn) {
        int axis = axes[turn];
        require(axis >= 0 && axis < layout->rank() && std::count(axes.begin(), axes.end(), axis) == 1, "no such axis");
        int64_t side = layout->chunk_shape[axis];
        for (int64_t i = 0; i < count; ++i) {
            int64_t index = columns[turn][i];
            require(index >= 0 && index < layout->shape[axis], "a point leaves the array");
            keys[i] += index / side * layout->key_steps[axis], offsets[i] += index % side * layout->byte_steps[axis];
        }
    }
    auto [least, greatest] = std::minmax_element(axes.begin(), axes.end());
    add({layout->fortran ? *greatest : *least, 0, 1, count, to_step,
         std::make_shared<Points>(sorted_points(keys, offsets))});
}

void Piece::add(Indexer indexer) {
    auto is_slower = [&](const Indexer& other) { return (other.axis < indexer.axis) != layout->fortran; };
    indexers.insert(std::partition_point(indexers.begin(), indexers.end(), is_slower), std::move(indexer));
}

int64_t Piece::chunks_along(const Indexer& indexer) const {
    auto& [axis, start, step, count, to_step, points] = indexer;
    int64_t side = layout->chunk_shape[axis], chunks = 1;
    if (!points) return std::min(count, (start + step * (count - 1)) / side - start / side + 1);
    for (int64_t i = start + 1; i < start + count; ++i) chunks += points->keys[i] != points->keys[i - 1];
    return chunks;
}

double Piece::elements() const {
    double product = 1;
    for (const Indexer& indexer : indexers) product *= double(indexer.count);
    return product;
}

double Piece::chunks() const {
    double product = 1;
    for (const Indexer& indexer : indexers) product *= double(chunks_along(indexer));
    return product;
}

// How many elements lie before it; 0 if all lie in one chunk.
int64_t Piece::border_near_middle(const Indexer& indexer) const {
    auto& [axis, start, step, count, to_step, points] = indexer;
    if (points) {
        const int64_t* keys = points->keys.data() + start;
        auto [first, stop] = std::equal_range(keys, keys + count, keys[count / 2]);
        return first > keys ? first - keys : (stop - keys) % count;
    }
    int64_t side = layout->chunk_shape[axis], first = start / side, last = (start + step * (count - 1)) / side;
    return first == last ? 0 : ceil_div((first + (last - first + 1) / 2) * side - start, step);
}

void Piece::narrow(size_t which, int64_t first, int64_t count) {
    Indexer& indexer = indexers[which];
    indexer.start += first * indexer.step, indexer.count = count;
    if (!indexer.points) to += first * indexer.to_step;
}

std::pair<Piece, Piece> Piece::split(size_t which, int64_t count) const {
    std::pair<Piece, Piece> both{*this, *this};
    both.first.narrow(which, 0, count), both.second.narrow(which, count, indexers[which].count - count);
    return both;
}

std::optional<std::pair<Piece, Piece>> Piece::halves() const {
    for (size_t i = 0; i < indexers.size(); ++i)
        if (int64_t count = border_near_middle(indexers[i])) return split(i, count);
    return std::nullopt;
}

}  // namespace slabwise
