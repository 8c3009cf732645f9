// Blocks in memory, folded into accumulators or counted into bins.
#include <nanobind/stl/string.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "base/numbers.h"
#include "copy/moments.h"
#include "copy/products.h"
#include "python/support.h"

namespace slabwise {
namespace {

// In bytes: places in the block, the accumulators, the groups and the mask, or the steps from one to the next.
struct Offsets {
    int64_t from = 0, to = 0, group = 0, mask = 0;

    Offsets plus(const Offsets& step, int64_t times) const {
        return {from + step.from * times, to + step.to * times, group + step.group * times, mask + step.mask * times};
    }
    bool operator==(const Offsets& other) const {
        return from == other.from && to == other.to && group == other.group && mask == other.mask;
    }
};

struct Axis {
    int64_t count;
    Offsets step;
};

class BlockFolder {
public:
    Fold fold;
    Moments moments;
    const uint8_t *block = nullptr, *groups = nullptr, *mask = nullptr;
    uint8_t* fields = nullptr;
    int64_t item_bytes = 0, field_step = 0, group_step = 0;
    uint32_t group_count = 1;

    void run(std::vector<Axis> axes) {
        line_ = axes.back();
        axes.pop_back();
        if (fold.run && !groups && !mask && !line_.step.to && line_.count < Fold::long_side && !axes.empty() &&
            axes.back().step == Offsets{line_.count * item_bytes, fold.accumulator_bytes}) {
            side_ = line_.count, line_ = axes.back();
            axes.pop_back();
        }
        // Where a line has an accumulator for each element, a strip of them takes all its values while it is cached.
        auto reduced = std::stable_partition(axes.begin(), axes.end(), [](const Axis& axis) { return axis.step.to; });
        strip_depth_ = reduced - axes.begin();
        if (moments.run && !groups && !mask && reduced != axes.end())
            rows_ = {axes.back().count, axes.back().step.from}, axes.pop_back();
        outer_ = std::move(axes);
        descend(0, {}, 0);
    }

private:
    static constexpr int64_t batch = 2048, strip = 2048;

    void descend(size_t depth, Offsets at, int64_t count) {
        if (depth == strip_depth_ && !count) {
            int64_t most = line_.step.to && (depth < outer_.size() || rows_.count > 1) ? strip : line_.count;
            for (int64_t first = 0; first < line_.count; first += most)
                descend(depth, at.plus(line_.step, first), std::min(most, line_.count - first));
        } else if (depth < outer_.size()) {
            for (int64_t i = 0; i < outer_[depth].count; ++i) descend(depth + 1, at.plus(outer_[depth].step, i), count);
        } else if (line_.step.group || line_.step.mask) {
            for (int64_t first = 0; first < count; first += batch)
                mixed(at.plus(line_.step, first), std::min(batch, count - first));
        } else if (!mask || mask[at.mask]) {
            plain(block + at.from, count, at);
        }
    }

    int32_t group_at(int64_t offset) const { return groups ? load<int32_t>(groups + offset) : 0; }

    void plain(const uint8_t* from, int64_t count, Offsets at) {
        int32_t group = group_at(at.group);
        if (uint32_t(group) >= group_count) return;
        uint8_t* to = fields + at.to + group * group_step;
        if (side_) fold.run_cells(from, count, side_, to);
        else if (fold.run) fold.run(from, count, to, line_.step.to);
        else moments.run(from, count, rows_, reinterpret_cast<double*>(to), line_.step.to / 8, field_step / 8);
    }

    void mixed(Offsets at, int64_t count) {
        const Offsets step = line_.step;
        const uint8_t* from = block + at.from;
        uint8_t taken[batch * 8];
        int32_t numbers[batch];
        Groups own{numbers, group_count, group_step};
        if (mask && !step.to) {  // places do not matter, so what is chosen can be packed
            int64_t kept = 0;
            auto pack = [&, on = mask + at.mask](auto word) {
                for (int64_t first = 0; first < count; first += 8) {
                    int64_t end = std::min(first + 8, count);
                    if (step.mask == 1 && end == first + 8 && !load<uint64_t>(on + first)) continue;
                    for (int64_t i = first; i < end; ++i) {
                        store(taken + kept * sizeof(word), load<decltype(word)>(from + i * sizeof(word)));
                        if (step.group) numbers[kept] = load<int32_t>(groups + at.group + i * step.group);
                        kept += on[i * step.mask] != 0;
                    }
                }
            };
            if (item_bytes == 1) pack(uint8_t());
            else if (item_bytes == 2) pack(uint16_t());
            else if (item_bytes == 4) pack(uint32_t());
            else pack(uint64_t());
            if (!step.group) return plain(taken, kept, at);
            from = taken, count = kept;
        } else if (!mask && step.group == sizeof(int32_t)) {
            own.numbers = reinterpret_cast<const int32_t*>(groups + at.group);
        } else {
            for (int64_t i = 0; i < count; ++i)
                numbers[i] = !mask || mask[at.mask + i * step.mask] ? group_at(at.group + i * step.group) : -1;
        }
        if (fold.run) return fold.run_grouped(from, count, fields + at.to, step.to, own);
        moments.run_grouped(from, count, reinterpret_cast<double*>(fields + at.to), step.to / 8, field_step / 8, own);
    }

    std::vector<Axis> outer_;
    Axis line_{};
    Moments::Rows rows_;
    int64_t side_ = 0;  // of the cells that the line consists of, if it does
    size_t strip_depth_ = 0;
};

bool is_aligned(const Py_buffer& view) {
    bool aligned = uintptr_t(view.buf) % view.itemsize == 0;
    for (int axis = 0; axis < view.ndim; ++axis) aligned &= view.strides[axis] % view.itemsize == 0;
    return aligned;
}

void fold_block(nb::handle block, const std::string& type, const std::string& name, nb::handle fields, int group_axis,
                nb::handle groups, nb::handle mask) {
    Borrowed source(block, PyBUF_STRIDES), target(fields, Borrowed::strided_output);
    std::optional<Borrowed> numbers, flags;
    const Py_buffer &from = source.view, &to = target.view;
    const int ndim = from.ndim;
    require(to.ndim == ndim + 1 && 0 <= group_axis && group_axis < ndim && from.shape[group_axis] == 1 &&
                type.size() == 2 && type[1] - '0' == from.itemsize && is_aligned(to) && to.len,
            "the accumulators do not match the block");
    BlockFolder folder;
    folder.block = source.bytes(), folder.fields = target.bytes(), folder.item_bytes = from.itemsize;
    folder.field_step = to.strides[ndim], folder.group_step = to.strides[group_axis];
    folder.group_count = uint32_t(std::min<int64_t>(to.shape[group_axis], INT32_MAX));
    if (name == "moments" || name == "nanmoments") {
        folder.moments = find_moments(type, name != "moments");
        require(folder.moments.run && to.shape[ndim] == Moments::fields && to.itemsize == 8, "no such moments");
    } else {
        folder.fold = find_fold(type, name);
        require(folder.fold.run && to.shape[ndim] * to.itemsize == folder.fold.accumulator_bytes &&
                    (to.shape[ndim] == 1 || folder.field_step == to.itemsize),
                "no such fold");
    }
    auto borrow = [&](std::optional<Borrowed>& place, nb::handle owner, int64_t item_bytes) -> const uint8_t* {
        if (owner.is_none()) return nullptr;
        const Py_buffer& view = place.emplace(owner, PyBUF_STRIDES).view;
        require(view.ndim == ndim && view.itemsize == item_bytes && is_aligned(view), "an operand has the wrong type");
        return place->bytes();
    };
    folder.groups = borrow(numbers, groups, sizeof(int32_t)), folder.mask = borrow(flags, mask, 1);

    std::vector<Axis> axes;
    for (int axis = 0; axis < ndim; ++axis) {
        auto step_in = [&](const Py_buffer& view) -> int64_t {
            require(view.shape[axis] == 1 || view.shape[axis] == from.shape[axis], "an operand has the wrong shape");
            return view.shape[axis] == 1 ? 0 : view.strides[axis];
        };
        if (axis == group_axis && (!numbers || numbers->view.len) && (!flags || flags->view.len)) continue;
        Axis next{from.shape[axis],
                  {step_in(from), step_in(to), numbers ? step_in(numbers->view) : 0, flags ? step_in(flags->view) : 0}};
        if (next.count == 1) continue;
        if (!axes.empty() && axes.back().step == Offsets().plus(next.step, next.count)) {
            next.count *= axes.back().count;
            axes.pop_back();
        }
        axes.push_back(next);
    }
    if (axes.empty() || axes.back().step.from != from.itemsize) axes.push_back({1, {}});
    if (from.len) without_gil([&] { folder.run(std::move(axes)); });
}

void add_products(nb::handle values, const std::string& type, nb::handle weights, nb::handle sums) {
    Borrowed left(values, PyBUF_C_CONTIGUOUS), right(weights, PyBUF_C_CONTIGUOUS), target(sums, Borrowed::output);
    const Py_buffer &from = left.view, &by = right.view;
    require(from.ndim == 2 && by.ndim == 2 && from.shape[1] == by.shape[1] && is_aligned(by) && type.size() == 2 &&
                type[1] - '0' == from.itemsize && (by.itemsize == 4 || by.itemsize == 8),
            "the weights do not match the values");
    Products products{left.bytes(),  from.itemsize, find_convert(type, by.itemsize == 4 ? "f4" : "f8"), from.shape[0],
                      from.shape[1], by.shape[0],   target.column<double>(from.shape[0] * by.shape[0])};
    require(products.convert, "these values cannot be weighted");
    WithoutGil released;
    by.itemsize == 4 ? products.add(static_cast<float*>(by.buf)) : products.add(static_cast<double*>(by.buf));
}

// Small values are common, and neighbours are often equal. They go to counters of their own, so that one need not wait
// for the other.
template <class T>
void tally_as(const uint8_t* from, int64_t count, int64_t* tally) {
    constexpr int lanes = 8, small = 256;
    int64_t own[lanes][small + 8] = {}, i = 0;  // the padding keeps the lanes from sharing a set of the cache
    auto value = [=](int64_t at) { return load<T>(from + at * sizeof(T)); };
    for (; i + lanes <= count; i += lanes) {
        uint64_t both = 0;
        if constexpr (sizeof(T) == 2) both = load<uint64_t>(from + 2 * i) | load<uint64_t>(from + 2 * i + 8);
        if (both & 0xFF00FF00FF00FF00)
            for (int k = 0; k < lanes; ++k) ++tally[value(i + k)];
        else
            for (int k = 0; k < lanes; ++k) ++own[k][value(i + k)];
    }
    for (; i < count; ++i) ++tally[value(i)];
    for (const auto& lane : own)
        for (int at = 0; at < small; ++at) tally[at] += lane[at];
}

void tally_values(nb::handle block, nb::handle tally) {
    Borrowed source(block, PyBUF_C_CONTIGUOUS), target(tally, Borrowed::output);
    const int64_t item_bytes = source.view.itemsize;
    require(item_bytes == 1 || item_bytes == 2, "only small integers are tallied");
    int64_t* counts = target.column<int64_t>(int64_t(1) << (8 * item_bytes));
    WithoutGil released;
    (item_bytes == 1 ? tally_as<uint8_t> : tally_as<uint16_t>)(source.bytes(), source.size() / item_bytes, counts);
}

// A bin is guessed as if the edges were evenly spaced, and searched for where they disagree.
template <class From>
void count_as(const uint8_t* from, int64_t count, const double* edges, int64_t bins, int64_t* counts) {
    constexpr double largest = std::numeric_limits<double>::max();
    const double low = std::max(edges[0], -largest), high = std::min(edges[bins], largest);
    const double scale = double(bins) / (high - low), last = double(bins - 1);
    for (int64_t i = 0; i < count; ++i) {
        double value = double(widen(load<From>(from + i * sizeof(From))));
        if (!(value >= low && value <= high)) continue;
        double guess = (value - low) * scale;
        int64_t bin = int64_t(guess < last ? guess : last);
        if (value < edges[bin] || value >= edges[bin + 1])
            bin = std::upper_bound(edges + 1, edges + bins, value) - (edges + 1);
        ++counts[bin];
    }
}

void count_in_bins(nb::handle block, const std::string& type, nb::handle edges, nb::handle counts) {
    Borrowed source(block, PyBUF_C_CONTIGUOUS), limits(edges), target(counts, Borrowed::output);
    auto find = [](auto element) { return &count_as<decltype(element)>; };
    auto run = type == "f2" ? find(Half{}) : with_type(type, find);
    const int64_t bins = target.count<int64_t>();
    require(run && bins && type[1] - '0' == source.view.itemsize, "these values cannot be counted");
    const double* at = limits.column<double>(bins + 1);
    int64_t* to = target.column<int64_t>(bins);
    without_gil([&] { run(source.bytes(), source.size() / source.view.itemsize, at, bins, to); });
}

}  // namespace

void bind_folds(nb::module_& module) {
    module.def("fold_block", fold_block, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
               nb::arg().none());
    module.def("add_products", add_products);
    module.def("tally_values", tally_values);
    module.def("count_in_bins", count_in_bins);
}

}  // namespace slabwise
