// A small read by a key of integers and slices, in one call: making its Selection in Python takes longer than reading.
// Any other key, and any key in error, is left to Python.
#include "python/reads.h"

namespace slabwise {
namespace {

constexpr double most_result_bytes = 16 << 20;

struct Range {
    int64_t start, step, count;
    bool dropped;  // it came from an integer
};

// NumPy's `empty`, and the base of its integer types.
nb::handle allocate, integer_type;

bool parse_part(PyObject* part, int64_t size, Range& range) {
    if (PySlice_Check(part)) {
        Py_ssize_t start, stop, step;
        if (PySlice_Unpack(part, &start, &stop, &step) != 0) return false;
        int64_t count = PySlice_AdjustIndices(size, &start, &stop, step);
        range = {start, step, count, false};
        return true;
    }
    if (!PyLong_CheckExact(part) && !PyObject_TypeCheck(part, reinterpret_cast<PyTypeObject*>(integer_type.ptr())))
        return false;
    Py_ssize_t index = PyNumber_AsSsize_t(part, PyExc_IndexError);
    range = {index < 0 ? index + size : index, 1, 1, true};
    return !PyErr_Occurred() && range.start >= 0 && range.start < size;
}

bool parse(PyObject* key, const Layout& layout, Range* ranges, bool& has_ellipsis) {
    bool is_tuple = PyTuple_CheckExact(key);
    Py_ssize_t count = is_tuple ? NB_TUPLE_GET_SIZE(key) : 1;
    int axis = 0, rank = layout.rank();
    auto take_all_until = [&](Py_ssize_t stop) {
        for (; axis < stop; ++axis) ranges[axis] = {0, 1, layout.shape[axis], false};
    };
    for (Py_ssize_t i = 0; i < count; ++i) {
        PyObject* part = is_tuple ? NB_TUPLE_GET_ITEM(key, i) : key;
        if (part == Py_Ellipsis && !has_ellipsis) {
            has_ellipsis = true;
            take_all_until(rank - (count - i - 1));
        } else if (axis == rank || !parse_part(part, layout.shape[axis], ranges[axis])) {
            PyErr_Clear();
            return false;
        } else {
            ++axis;
        }
    }
    take_all_until(rank);
    return true;
}

// Whether even a cold read of it is short, and waits for no thread that may need the GIL.
bool is_tiny(const Piece& piece) {
    const Layout& layout = *piece.layout;
    for (const Filter& filter : layout.filters)
        if (filter.delegate || filter.has_blocks() || piece.chunks() * double(layout.chunk_bytes) > 1 << 20)
            return false;
    double line = !piece.indexers.empty() && piece.indexers.back().step == 1 ? double(piece.indexers.back().count) : 1;
    return piece.elements() * double(layout.item_bytes) <= 64 << 10 &&
           std::max(piece.elements() / line, piece.chunks()) <= 16;
}

// Handing the GIL to another thread and waiting to get it back takes many times as long as a tiny read of cached bytes.
// So a thread whose latest reads were all that quick keeps it.
void read_small(const Request& request, Budget budget) {
    constexpr int enough_quick_reads = 8;
    thread_local int quick_reads = 0;
    bool keeps_gil = quick_reads == enough_quick_reads && is_tiny(request.piece);
    std::optional<WithoutGil> released;
    if (keeps_gil) budget.threads = 1;
    else released.emplace();
    auto began = std::chrono::steady_clock::now();
    MemorySink sink;
    Pipeline(sink, budget).run(request, budget);
    bool was_quick = std::chrono::steady_clock::now() - began < std::chrono::microseconds(20);
    quick_reads = was_quick ? std::min(quick_reads + 1, enough_quick_reads) : 0;
}

nb::object read_key(const Layout& layout, nb::handle key, nb::handle dtype, const Settings& settings) {
    Range ranges[Box::max_rank];
    bool has_ellipsis = false;
    if (!parse(key.ptr(), layout, ranges, has_ellipsis)) return nb::none();
    nb::list shape;
    double bytes = double(layout.item_bytes);
    for (int axis = 0; axis < layout.rank(); ++axis) {
        bytes *= double(ranges[axis].count);
        if (!ranges[axis].dropped) shape.append(ranges[axis].count);
    }
    if (!(bytes > 0 && bytes <= most_result_bytes)) return nb::none();

    nb::object result = layout.fortran ? allocate(shape, dtype, "F") : allocate(shape, dtype);
    Borrowed out(result, Borrowed::output | PyBUF_ANY_CONTIGUOUS);
    require(double(out.size()) == bytes, "the result has the wrong size");
    Request request{Piece(layout), Transfer(layout.item_bytes), out.bytes()};
    int64_t to_step = layout.item_bytes;
    for (int turn = 0; turn < layout.rank(); ++turn) {
        int axis = layout.fortran ? turn : layout.rank() - 1 - turn;
        request.piece.add_range(axis, ranges[axis].start, ranges[axis].step, ranges[axis].count, to_step);
        to_step *= ranges[axis].count;
    }
    read_small(request, budget_of(settings));
    return shape.size() || has_ellipsis ? result : nb::object(result[nb::tuple()]);
}

}  // namespace

void bind_keys(nb::module_& module) {
    using namespace nb::literals;
    nb::module_ numpy = nb::module_::import_("numpy");
    allocate = nb::object(numpy.attr("empty")).release(), integer_type = nb::object(numpy.attr("integer")).release();
    module.def("read_key", read_key, "layout"_a, "key"_a.none(), "dtype"_a, "settings"_a);
}

}  // namespace slabwise
