// The lines (rows of CSR, columns of CSC) of a sparse matrix in memory. Values are only moved, so their type is a size.
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <tuple>
#include <vector>

#include "python/support.h"

namespace slabwise {
namespace {

constexpr int64_t task_bytes = 1 << 19;

// A contiguous array with one axis.
struct Vector : Borrowed {
    explicit Vector(nb::handle owner, int flags = 0) : Borrowed(owner, PyBUF_ND | flags), item_bytes(view.itemsize) {
        require(view.ndim == 1 && item_bytes > 0, "not a vector");
        length = view.shape[0];
    }

    template <class T = int64_t>
    T* as() const {
        return column<T>(length);
    }

    void check(int64_t start, int64_t count) const {
        require(start >= 0 && count >= 0 && start <= length - count, "a run leaves its array");
    }

    int64_t item_bytes, length;
};

template <class Work>
auto with_indices(const Vector& indices, Work work) {
    return indices.item_bytes == 4 ? work(indices.as<int32_t>()) : work(indices.as<int64_t>());
}

// With the size as a constant, for the usual ones.
template <class Work>
void with_size(int64_t bytes, Work work) {
    bytes == 4   ? work(std::integral_constant<int64_t, 4>())
    : bytes == 8 ? work(std::integral_constant<int64_t, 8>())
                 : work(bytes);
}

// Calls `work` for stretches of the lines, which take that many bytes in all.
template <class Work>
void for_lines(int64_t lines, double bytes, int threads, Work work) {
    auto tasks = int64_t(std::clamp<double>(bytes / task_bytes, 1, std::max<int64_t>(lines, 1)));
    auto task = [&](int64_t number, int) {
        work(int64_t(__int128(lines) * number / tasks), int64_t(__int128(lines) * (number + 1) / tasks));
    };
    parallel_for(tasks, int(std::min<int64_t>(threads, tasks)), std::ref(task));
}

void copy_runs(nb::handle source, nb::handle from, nb::handle target, nb::handle to, nb::handle lengths, int threads) {
    Vector values(source), out(target, Borrowed::output), froms(from), tos(to), counts(lengths);
    require(values.item_bytes == out.item_bytes, "the result is of another type");
    int64_t runs = counts.length, bytes = out.item_bytes;
    const int64_t *start = froms.column<int64_t>(runs), *place = tos.column<int64_t>(runs), *count = counts.as();
    WithoutGil released;
    double total = 0;
    for (int64_t run = 0; run < runs; ++run) total += double(count[run]);
    for_lines(runs, total * double(bytes), threads, [&](int64_t first, int64_t stop) {
        for (int64_t run = first; run < stop; ++run) {
            values.check(start[run], count[run]), out.check(place[run], count[run]);
            std::memcpy(out.bytes() + place[run] * bytes, values.bytes() + start[run] * bytes, count[run] * bytes);
        }
    });
}

// False if none of the indices lies in the range. It counts in their own type, so the compiler makes vector code of it.
template <class Index>
bool may_be_within(const Index* indices, int64_t count, int64_t start, int64_t stop) {
    using Unsigned = std::make_unsigned_t<Index>;
    const auto last = Unsigned(std::min<uint64_t>(stop - start - 1, Unsigned(-1)));
    Unsigned hits = 0;
    for (int64_t i = 0; i < count; ++i) hits |= Unsigned(Unsigned(indices[i]) - Unsigned(start)) <= last;
    return hits;
}

// Lists the entries whose indices are wanted, once for each time that they are: where each lies, and the rank of its
// index among those wanted. They are a range, or else the ascending `keys`, of which `firsts[index]` are lower than
// that index if there is such a table. It counts on where the lists are full.
void pick_entries(nb::handle indptr, nb::handle index_array, std::tuple<int64_t, int64_t, int64_t> range,
                  nb::handle key_array, nb::handle first_array, nb::handle new_indptr, nb::handle entry_array,
                  nb::handle rank_array) {
    Vector bounds(indptr), indices(index_array), keys(key_array), firsts(first_array);
    Vector new_bounds(new_indptr, Borrowed::output), entries(entry_array, Borrowed::output),
        ranks(rank_array, Borrowed::output);
    const int64_t *bound = bounds.as(), *key = keys.as(), *first = firsts.as(), room = entries.length;
    int64_t *new_bound = new_bounds.column<int64_t>(bounds.length), *entry = entries.as();
    int64_t *rank = ranks.column<int64_t>(room), found = 0;
    const int64_t start = std::get<0>(range), stop = std::get<1>(range), step = std::get<2>(range);
    require(start >= 0 && stop >= start && step > 0 && bounds.length, "not an ascending range");
    WithoutGil released;
    auto pick = [&](auto ranks_of) {
        with_indices(indices, [&](const auto* index) {
            new_bound[0] = 0;
            for (int64_t line = 0; line + 1 < bounds.length; new_bound[++line] = found) {
                const int64_t begin = bound[line], end = bound[line + 1];
                indices.check(0, begin), indices.check(0, end);
                for (int64_t run = begin, run_end; run < end; run = run_end) {
                    run_end = std::min(run + 64, end);
                    if (!may_be_within(index + run, run_end - run, start, stop)) continue;
                    for (int64_t at = run; at < run_end; ++at) {
                        if (uint64_t(index[at]) - uint64_t(start) >= uint64_t(stop - start)) continue;
                        for (auto [low, high] = ranks_of(int64_t(index[at])); low < high; ++low, ++found)
                            if (found < room) entry[found] = at, rank[found] = low;
                    }
                }
            }
        });
    };
    if (firsts.length) {
        require(firsts.length > stop, "the table is too short");
        pick([&](int64_t index) { return std::pair(first[index], first[index + 1]); });
    } else if (keys.length) {
        pick([&](int64_t index) {
            auto [low, high] = std::equal_range(key, key + keys.length, index);
            return std::pair(low - key, high - key);
        });
    } else if (step == 1) {
        pick([&](int64_t index) { return std::pair(index - start, index - start + 1); });
    } else {
        pick([&](int64_t index) {
            int64_t low = (index - start) / step;
            return std::pair(low, low + (start + low * step == index));
        });
    }
}

// Sorts each line by its indices, and keeps the order of equal ones. Tells whether there are any.
bool sort_lines(nb::handle indptr, nb::handle index_array, nb::handle data, int threads) {
    Vector bounds(indptr), indices(index_array, Borrowed::output), values(data, Borrowed::output);
    require(indices.length == values.length && bounds.length, "the lines have no values");
    const int64_t* bound = bounds.as();
    WithoutGil released;
    for (int64_t line = 0; line + 1 < bounds.length; ++line)
        indices.check(0, bound[line + 1]), indices.check(bound[line], bound[line + 1] - bound[line]);
    std::atomic<bool> has_repeats = false;
    auto sort = [&](auto* index, auto bytes, int64_t first, int64_t stop) {
        std::vector<std::pair<int64_t, int64_t>> order;
        std::vector<uint8_t> before;
        for (int64_t line = first; line < stop; ++line) {
            auto *begin = index + bound[line], *end = index + bound[line + 1];
            int disorder = 0;
            for (int64_t at = 1; at < end - begin; ++at) disorder |= begin[at] <= begin[at - 1];
            if (!disorder) continue;
            order.clear();
            for (int64_t at = end - begin - 1; at >= 0; --at) order.emplace_back(begin[at], at);
            if (!std::is_sorted(order.begin(), order.end())) std::sort(order.begin(), order.end());
            uint8_t* own = values.bytes() + bound[line] * bytes;
            before.assign(own, own + order.size() * bytes);
            for (size_t at = 0; at < order.size(); ++at)
                begin[at] = order[at].first, std::memcpy(own + at * bytes, &before[order[at].second * bytes], bytes);
            if (std::adjacent_find(begin, end) != end) has_repeats = true;
        }
    };
    for_lines(bounds.length - 1, double(indices.size()), threads, [&](int64_t first, int64_t stop) {
        with_indices(indices, [&](auto* index) {
            with_size(values.item_bytes, [&](auto bytes) { sort(index, bytes, first, stop); });
        });
    });
    return has_repeats;
}

// Writes the entries from `starts[n]` to `stops[n]` into row `slots[n]` of `result`. With `clears`, it first zeroes the
// row, which is then still cached.
void scatter_lines(nb::handle result, nb::handle slot_array, nb::handle start_array, nb::handle stop_array,
                   nb::handle index_array, nb::handle data, bool clears, int threads) {
    Borrowed out(result, Borrowed::strided_output);
    Vector slots(slot_array), starts(start_array), stops(stop_array), indices(index_array), values(data);
    require(out.view.ndim == 2 && out.view.itemsize == values.item_bytes && indices.length == values.length,
            "the result does not match");
    const int64_t lines = slots.length, width = out.view.shape[1], step = out.view.strides[1];
    const int64_t *slot = slots.as(), *start = starts.column<int64_t>(lines), *stop = stops.column<int64_t>(lines);
    require(!clears || step == values.item_bytes || width < 2, "the rows have gaps");
    WithoutGil released;
    auto scatter = [&](const auto* index, auto bytes, int64_t line) {
        require(slot[line] >= 0 && slot[line] < out.view.shape[0], "a line leaves the result");
        indices.check(0, start[line]), indices.check(0, stop[line]);
        uint8_t* row = out.bytes() + slot[line] * out.view.strides[0];
        const uint8_t* value = values.bytes();
        if (clears) std::memset(row, 0, width * bytes);
        for (int64_t at = start[line], end = stop[line]; at < end; ++at) {
            if (uint64_t(index[at]) >= uint64_t(width)) require(false, "an index leaves the result");
            std::memcpy(row + index[at] * step, value + at * bytes, bytes);
        }
    };
    for_lines(lines, double(lines) * double(width * values.item_bytes), threads, [&](int64_t first, int64_t end) {
        with_indices(indices, [&](const auto* index) {
            with_size(values.item_bytes, [&](auto bytes) {
                for (int64_t line = first; line < end; ++line) scatter(index, bytes, line);
            });
        });
    });
}

}  // namespace

void bind_sparse(nb::module_& module) {
    module.def("copy_runs", copy_runs);
    module.def("pick_entries", pick_entries);
    module.def("sort_lines", sort_lines);
    module.def("scatter_lines", scatter_lines);
}

}  // namespace slabwise
