// Nested lists and tuples, written straight into an array's memory.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>

#include "base/bytes.h"
#include "base/numbers.h"
#include "python/support.h"

namespace slabwise {
namespace {

enum Takes { bools, integers, floats };
constexpr int64_t most_run_items = 4096;

// Some items of a list or tuple, borrowed. The stable ABI hides where they lie, and has a call for each.
struct Items {
#ifdef Py_LIMITED_API
    Items(PyObject* list, int64_t first)
        : list(list), first(first), get(PyList_Check(list) ? PyList_GetItem : PyTuple_GetItem) {}
    PyObject* operator[](int64_t i) const { return get(list, first + i); }
    static double as_double(PyObject* item) { return PyFloat_AsDouble(item); }

    PyObject* list;
    int64_t first;
    PyObject* (*get)(PyObject*, Py_ssize_t);
#else
    Items(PyObject* list, int64_t first) : items(PySequence_Fast_ITEMS(list) + first) {}
    PyObject* operator[](int64_t i) const { return items[i]; }
    static double as_double(PyObject* item) { return PyFloat_AS_DOUBLE(item); }

    PyObject** items;
#endif
};

// False, with the output partly written, if an item is of another type or does not fit. It runs no Python code.
using PackRun = bool (*)(Items items, int64_t count, int takes, uint8_t* to);

template <class To>
bool pack_run(Items items, int64_t count, int takes, uint8_t* to) {
    bool fits = true;
    for (int64_t i = 0; i < count; ++i) {
        PyObject* item = items[i];
        To result;
        if (PyFloat_CheckExact(item) && takes >= floats) {
            fits &= survives(Items::as_double(item), result);
        } else if (PyLong_CheckExact(item) && takes >= integers) {
            int overflow;
            fits &= survives(int64_t(PyLong_AsLongLongAndOverflow(item, &overflow)), result);
            fits &= !overflow;
        } else if (PyBool_Check(item)) {
            survives(int32_t(item == Py_True), result);
        } else {
            return false;
        }
        store(to + i * sizeof(To), result);
    }
    return fits;
}

class Packer {
public:
    void pack(nb::handle node, size_t depth) {
        nb::ft_object_guard locked(node);  // like the GIL, it is given up whenever this thread waits
        auto is_right_list = [&] {
            return (PyList_Check(node.ptr()) || PyTuple_Check(node.ptr())) && Py_SIZE(node.ptr()) == shape[depth];
        };
        if (!is_right_list()) return append(convert_block(node, place(depth)), elements_below(depth));
        for (index[depth] = 0; index[depth] < shape[depth];) {
            if (room_ == 0 && depth + 1 == shape.size()) take_buffer();
            // Python code may have run since the last look.
            if (!is_right_list()) damaged("changed its length during the conversion");
            Items items(node.ptr(), index[depth]);
            if (depth + 1 < shape.size()) {
                pack(nb::borrow(items[0]), depth + 1);
                ++index[depth];
            } else {
                index[depth] += pack_items(items, std::min({shape[depth] - index[depth], room_, most_run_items}));
            }
        }
        if (++lists_ % 4096 == 0 && PyErr_CheckSignals() != 0) throw nb::python_error();
    }

    std::vector<int64_t> shape, index;
    PackRun run = nullptr;
    int64_t item_bytes = 0;
    int takes = bools;
    nb::handle next_buffer, convert_items, convert_block;

private:
    int64_t pack_items(Items items, int64_t count) {
        if (run && run(items, count, takes, to_)) {
            to_ += count * item_bytes, room_ -= count;
        } else {
            std::vector<nb::object> held;  // making a list may run finalizers, which may change the source
            for (int64_t i = 0; i < count; ++i) held.push_back(nb::borrow(items[i]));
            append(convert_items(held, place(shape.size())), count);
        }
        return count;
    }

    void take_buffer() {
        buffer_.reset();
        buffer_.emplace(next_buffer(), Borrowed::output);
        to_ = buffer_->bytes(), room_ = buffer_->size() / item_bytes;
        require(room_ > 0, "a buffer has no room");
    }

    void append(nb::handle converted, int64_t count) {
        Borrowed from(converted);
        require(from.size() == count * item_bytes, "a conversion has the wrong size");
        for (int64_t done = 0; done < count;) {
            if (room_ == 0) take_buffer();
            int64_t part = std::min(room_, count - done);
            std::memcpy(to_, from.bytes() + done * item_bytes, part * item_bytes);
            to_ += part * item_bytes, room_ -= part, done += part;
        }
    }

    int64_t elements_below(size_t depth) const {
        int64_t product = 1;
        for (size_t axis = depth; axis < shape.size(); ++axis) product *= shape[axis];
        return product;
    }

    nb::tuple place(size_t depth) const {
        return nb::tuple(nb::cast(std::vector<int64_t>(index.begin(), index.begin() + depth)));
    }

    std::optional<Borrowed> buffer_;
    uint8_t* to_ = nullptr;
    int64_t room_ = 0, lists_ = 0;
};

void pack_nested(nb::handle value, std::vector<int64_t> shape, const std::string& dtype, int64_t item_bytes, int takes,
                 nb::handle next_buffer, nb::handle convert_items, nb::handle convert_block) {
    require(!shape.empty() && item_bytes > 0, "nothing to pack");
    Packer packer;
    packer.shape = packer.index = shape;
    packer.item_bytes = item_bytes, packer.takes = takes;
    packer.next_buffer = next_buffer, packer.convert_items = convert_items, packer.convert_block = convert_block;
    if (!dtype.empty() && dtype[0] != '>')
        packer.run = with_type(dtype.substr(1), [&](auto type) -> PackRun {
            return sizeof type == size_t(item_bytes) ? pack_run<decltype(type)> : nullptr;
        });
    packer.pack(value, 0);
}

}  // namespace

void bind_nested(nb::module_& module) { module.def("pack_nested", pack_nested); }

}  // namespace slabwise
