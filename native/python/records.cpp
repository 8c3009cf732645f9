// Columns from records of one size that lie in the rows of a table, as a chunk index's do in its nodes.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "base/bytes.h"
#include "python/support.h"

namespace slabwise {
namespace {

// Row i has counts[i] records, the first at `start` and each `step` bytes after the last.
class Records {
public:
    Records(nb::handle rows, nb::handle counts, int64_t start, int64_t step)
        : rows_(rows), counts_(counts), count_(counts_.count<int64_t>()), start_(start), step_(step) {
        row_bytes_ = count_ ? rows_.size() / count_ : 0;
        require(start >= 0 && step > 0, "impossible records");
        for (int64_t row = 0; row < count_; ++row) {
            int64_t records = counts_.column<int64_t>(count_)[row];
            require(records >= 0 && start <= row_bytes_ && records <= (row_bytes_ - start) / step, "records leave their row");
            total_ += records;
        }
    }

    // One row for each record: the little-endian field at each offset, of that width. Only 8 bytes of one count.
    void fields(const std::vector<std::pair<int64_t, int64_t>>& wanted, nb::handle to) const {
        Borrowed table(to, Borrowed::output);
        int64_t columns = wanted.size(), *out = table.column<int64_t>(total_ * columns);
        for (auto [offset, width] : wanted) {
            require(offset >= 0 && width > 0 && offset <= step_ - width, "a field leaves its record");
            auto copy = [&, offset = offset](auto read) {
                each([&](int64_t number, const uint8_t* record) { out[number * columns] = int64_t(read(record + offset)); });
            };
            if (width >= 8) copy(load<uint64_t>);
            else if (width == 4) copy(load<uint32_t>);
            else copy([width = width](const uint8_t* from) {
                    uint64_t value = 0;
                    return std::memcpy(&value, from, width), value;
                });
            ++out;
        }
    }

    // Each record has 8-byte coordinates from `offset` on, in steps of `sides`. Its rank is twice its place in a grid
    // of that shape, or for one outside, the odd number that keeps the order. False if one is between two steps.
    bool ranks(int64_t offset, const std::vector<uint64_t>& sides, const std::vector<uint64_t>& grid, nb::handle to) const {
        size_t axes = grid.size();
        require(sides.size() == axes && offset >= 0 && offset <= step_ - int64_t(8 * axes), "a key leaves its record");
        std::vector<uint64_t> steps(axes);
        uint64_t step = 2, off_grid = 0;
        for (size_t axis = axes; axis--; step *= grid[axis]) {
            require(sides[axis] > 0, "impossible sides");
            steps[axis] = step;
        }
        Borrowed column(to, Borrowed::output);
        int64_t* out = column.column<int64_t>(total_);
        each([&](int64_t number, const uint8_t* record) {
            uint64_t rank = 0;
            bool outside = false;
            for (size_t axis = 0; axis < axes; ++axis) {
                uint64_t at = load<uint64_t>(record + offset + 8 * axis);
                if (at && sides[axis] > 1) off_grid |= at % sides[axis], at /= sides[axis];
                if (!outside) rank += std::min(at, grid[axis]) * steps[axis];
                outside |= at >= grid[axis];
            }
            out[number] = int64_t(rank - outside);
        });
        return !off_grid;
    }

    int64_t total() const { return total_; }

private:
    template <class Visit>
    void each(Visit visit) const {
        const int64_t* counts = counts_.column<int64_t>(count_);
        for (int64_t row = 0, number = 0; row < count_; ++row) {
            const uint8_t* first = rows_.bytes() + row * row_bytes_ + start_;
            for (int64_t i = 0; i < counts[row]; ++i) visit(number++, first + i * step_);
        }
    }

    Borrowed rows_, counts_;
    int64_t count_, start_, step_, row_bytes_, total_ = 0;
};

}  // namespace

void bind_records(nb::module_& module) {
    nb::class_<Records>(module, "Records")
        .def(nb::init<nb::handle, nb::handle, int64_t, int64_t>())
        .def("__len__", &Records::total)
        .def("fields", &Records::fields)
        .def("ranks", &Records::ranks);
}

}  // namespace slabwise
