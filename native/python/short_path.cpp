// Small reads with a key of integers and slices, in one call: planning them in Python takes longer than reading.
// Any other key, and any key in error, is left to the general path.
#include "python/support.h"
#include "read/schedule.h"

namespace slabwise {
namespace {

constexpr int64_t most_result_bytes = 16 << 20, most_chunks = 4096;

struct Range {
    int64_t start, step, count;
    bool dropped;  // it came from an integer
};

class ShortPath {
public:
    ShortPath(const Layout& layout, nb::object allocate, nb::object dtype, nb::object integer_type)
        : layout_(layout), allocate_(allocate), dtype_(dtype), integer_type_(integer_type) {}

    void keep_page(int64_t page, nb::handle locations) const {
        Borrowed table(locations);
        const Location* first = table.column<Location>(table.count<Location>());
        auto kept = std::make_shared<std::vector<Location>>(first, first + table.count<Location>());
        location_pages().put(layout_.token, page, kept, table.size());
    }

    nb::object read(nb::handle key, const File& file, int threads, int64_t memory_bytes) const {
        Range ranges[Box::max_rank];
        bool has_ellipsis = false;
        if (!parse(key, ranges, has_ellipsis) || !is_small(ranges)) return nb::none();

        Plan plan(layout_, layout_.item_bytes);
        int64_t to_step = layout_.item_bytes;
        for (int turn = 0; turn < layout_.rank(); ++turn) {
            int axis = layout_.fortran ? turn : layout_.rank() - 1 - turn;
            plan.add_range(axis, ranges[axis].start, ranges[axis].step, ranges[axis].count, to_step);
            to_step *= ranges[axis].count;
        }
        plan.finish();
        std::vector<Location> locations(plan.chunks());
        if (int64_t page = locate(plan, locations); page >= 0) return nb::int_(page);

        nb::list shape;
        for (int axis = 0; axis < layout_.rank(); ++axis)
            if (!ranges[axis].dropped) shape.append(ranges[axis].count);
        nb::object result = layout_.fortran ? allocate_(shape, dtype_, "F") : allocate_(shape, dtype_);
        Borrowed out(result, Borrowed::output | PyBUF_ANY_CONTIGUOUS);
        require(out.size() == to_step, "the result has the wrong size");
        bool use_cache = layout_.chunk_bytes <= decoded_chunks().capacity() / plan.chunks(), changed;
        {
            WithoutGil released;
            Read read{plan, locations.data(), file.source(), Transfer(layout_.item_bytes), out.bytes(), use_cache};
            run_read(read, {threads, memory_bytes}, released.poll(Py_None));
            changed = file.changed();
        }
        if (changed) return nb::none();
        return shape.size() || has_ellipsis ? result : nb::object(result[nb::tuple()]);
    }

private:
    bool parse(nb::handle key, Range* ranges, bool& has_ellipsis) const {
        PyObject* only = key.ptr();
        bool is_tuple = PyTuple_CheckExact(only);
        Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(only) : 1;
        int axis = 0, rank = layout_.rank();
        auto take_all_until = [&](Py_ssize_t stop) {
            for (; axis < stop; ++axis) ranges[axis] = {0, 1, layout_.shape[axis], false};
        };
        for (Py_ssize_t i = 0; i < count; ++i) {
            PyObject* part = is_tuple ? PyTuple_GET_ITEM(only, i) : only;
            if (part == Py_Ellipsis && !has_ellipsis) {
                has_ellipsis = true;
                take_all_until(rank - (count - i - 1));
            } else if (axis == rank || !parse_part(part, layout_.shape[axis], ranges[axis])) {
                PyErr_Clear();
                return false;
            } else {
                ++axis;
            }
        }
        take_all_until(rank);
        return true;
    }

    bool parse_part(PyObject* part, int64_t size, Range& range) const {
        if (PySlice_Check(part)) {
            Py_ssize_t start, stop, step;
            if (PySlice_Unpack(part, &start, &stop, &step) != 0) return false;
            int64_t count = PySlice_AdjustIndices(size, &start, &stop, step);
            range = {start, step, count, false};
            return true;
        }
        if (!PyLong_CheckExact(part) && !PyObject_TypeCheck(part, reinterpret_cast<PyTypeObject*>(integer_type_.ptr())))
            return false;
        Py_ssize_t index = PyNumber_AsSsize_t(part, PyExc_IndexError);
        range = {index < 0 ? index + size : index, 1, 1, true};
        return !PyErr_Occurred() && range.start >= 0 && range.start < size;
    }

    bool is_small(const Range* ranges) const {
        double bytes = double(layout_.item_bytes), chunks = 1;
        for (int axis = 0; axis < layout_.rank(); ++axis) {
            auto [start, step, count, dropped] = ranges[axis];
            if (count == 0) return false;
            int64_t side = layout_.chunk_shape[axis];
            bytes *= double(count);
            chunks *= double(std::min(count, std::abs((start + (count - 1) * step) / side - start / side) + 1));
        }
        return bytes <= most_result_bytes && chunks <= most_chunks;
    }

    // Returns a page that is needed and not at hand, or -1.
    int64_t locate(const Plan& plan, std::vector<Location>& locations) const {
        std::vector<int64_t> keys(plan.chunks());
        plan.keys(keys.data());
        std::shared_ptr<const std::vector<Location>> held;
        for (int64_t i = 0, held_page = -1; i < plan.chunks(); ++i) {
            int64_t page = keys[i] / page_chunks;
            if (page != held_page && !(held = location_pages().find(layout_.token, held_page = page))) return page;
            locations[i] = held->at(keys[i] % page_chunks);
        }
        return -1;
    }

    const Layout& layout_;  // kept alive by the binding
    nb::object allocate_, dtype_, integer_type_;
};

}  // namespace

void bind_short_path(nb::module_& module) {
    using namespace nb::literals;
    module.attr("PAGE_CHUNKS") = page_chunks;
    nb::class_<ShortPath>(module, "ShortPath")
        .def(nb::init<const Layout&, nb::object, nb::object, nb::type_object>(), nb::keep_alive<1, 2>())
        .def("keep_page", &ShortPath::keep_page)
        .def("read", &ShortPath::read, "key"_a.none(), "file"_a, "threads"_a, "memory_bytes"_a);
}

}  // namespace slabwise
