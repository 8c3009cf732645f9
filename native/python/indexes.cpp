// What the searches of chunk indexes do for each entry.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "index/btree1.h"
#include "python/support.h"

namespace slabwise {
namespace {

// Columns from records that lie in the rows of a table, as an index's do in its nodes. Row i has counts[i] records, the
// first at `start` and each `step` bytes after the last.
class Records {
public:
    Records(nb::handle rows, nb::handle counts, int64_t start, int64_t step)
        : rows_(rows), counts_(counts), count_(counts_.count<int64_t>()), start_(start), step_(step) {
        row_bytes_ = count_ ? rows_.size() / count_ : 0;
        require(start >= 0 && step > 0, "impossible records");
        for (int64_t row = 0; row < count_; ++row) {
            int64_t records = counts_.column<int64_t>(count_)[row];
            require(records >= 0 && start <= row_bytes_ && records <= (row_bytes_ - start) / step,
                    "records leave their row");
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

    // Each record has the coordinates of a chunk from `offset` on.
    void ranks(int64_t offset, const std::vector<uint64_t>& grid, nb::handle to) const {
        Ranks ranks(std::vector<uint64_t>(grid.size(), 1), grid);
        require(offset >= 0 && offset <= step_ - ranks.key_bytes(), "a key leaves its record");
        Borrowed column(to, Borrowed::output);
        int64_t* out = column.column<int64_t>(total_);
        each([&](int64_t number, const uint8_t* record) { out[number] = ranks.of(record + offset); });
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

void make_btree1(BTree1* tree, int64_t root, int64_t base, int64_t address_bytes, int64_t most_levels,
                 const std::vector<uint64_t>& chunk_shape, const std::vector<uint64_t>& grid) {
    static std::atomic<uint64_t> made{0};
    new (tree) BTree1{root, base, address_bytes, most_levels, {chunk_shape, grid}, {made++, 0}};
}

void search_btree1(const BTree1& tree, nb::handle source, nb::handle key_column, nb::handle locations, int threads) {
    Borrowed key_buffer(key_column), table(locations, Borrowed::output);
    int64_t count = key_buffer.count<int64_t>();
    const int64_t* keys = key_buffer.column<int64_t>(count);
    Location* found = table.column<Location>(count);
    if (nb::isinstance<File>(source)) {
        Source file = nb::cast<const File&>(source).source();
        WithoutGil released;
        return tree.search(file, keys, count, found, threads, released.poll(Py_None));
    }
    auto read_rows = [&](auto& offsets, auto& sizes, int64_t row_bytes, uint8_t* to) {
        Borrowed rows(source[1](offsets, sizes));
        int64_t given_bytes = rows.size() / int64_t(sizes.size());
        for (size_t row = 0; row < sizes.size(); ++row) {
            require(sizes[row] <= given_bytes, "a row is too short");
            std::memcpy(to + row * row_bytes, rows.bytes() + row * given_bytes, sizes[row]);
        }
    };
    tree.search(nb::cast<int64_t>(source[0]), read_rows, keys, count, found);
}

}  // namespace

void bind_indexes(nb::module_& module) {
    nb::class_<BTree1>(module, "BTree1").def("__init__", make_btree1).def("search", search_btree1);
    nb::class_<Records>(module, "Records")
        .def(nb::init<nb::handle, nb::handle, int64_t, int64_t>())
        .def("__len__", &Records::total)
        .def("fields", &Records::fields)
        .def("ranks", &Records::ranks);
}

}  // namespace slabwise
