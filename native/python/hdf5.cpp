// The HDF5 reader. Everything that reads from a file does so without the GIL.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "hdf5/attribute.h"
#include "hdf5/dataset.h"
#include "hdf5/datatype.h"
#include "hdf5/global_heap.h"
#include "hdf5/group.h"
#include "hdf5/references.h"
#include "python/support.h"

namespace slabwise {
namespace {

using namespace hdf5;

nb::object checked(PyObject* made) {
    if (!made) throw nb::python_error();
    return nb::steal(made);
}

// As in h5py, bytes that are not UTF-8 become surrogates.
nb::object as_text(std::string_view bytes) { return checked(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "surrogateescape")); }

template <class Item, class Convert>
nb::object as_tuple(const std::vector<Item>& items, Convert convert) {
    nb::object tuple = checked(PyTuple_New(items.size()));
    for (size_t i = 0; i < items.size(); ++i)
        NB_TUPLE_SET_ITEM(tuple.ptr(), i, nb::object(convert(items[i])).release().ptr());
    return tuple;
}

template <class Number>
nb::object as_tuple(const std::vector<Number>& numbers) {
    return as_tuple(numbers, [](Number number) { return nb::int_(number); });
}

nb::object shape_of(const Dataspace& space) { return space.is_null ? nb::none() : as_tuple(space.shape); }

nb::object link(const Object& group, nb::bytes name) {
    auto found = without_gil([&] { return find_link(group, view_of(name)); });
    if (!found) return nb::none();
    if (found->kind == Link::hard) return nb::int_(found->address);
    return nb::make_tuple(found->kind == Link::external ? nb::object(as_bytes(found->file)) : nb::none(), as_text(found->path));
}

nb::object attribute(const Object& object, nb::bytes name) {
    auto found = without_gil([&] { return find_attribute(object, view_of(name)); });
    if (!found) return nb::none();
    return nb::make_tuple(as_bytes(found->datatype), shape_of(found->space), as_bytes(found->data));
}

nb::object dataset(const Object& object) {
    Dataset found = without_gil([&] { return Dataset(object); });
    auto slab = [](const Hyperslab& each) { return nb::make_tuple(int(each.kind), each.rank, as_tuple(each.numbers)); };
    auto mapping = [&](const VirtualMapping& each) {
        return nb::make_tuple(as_bytes(each.file), as_text(each.path), slab(each.source), slab(each.target));
    };
    auto external = [](const ExternalFile& each) { return nb::make_tuple(as_bytes(each.name), each.offset, each.bytes); };
    return nb::make_tuple(as_bytes(found.datatype), shape_of(found.space), as_tuple(found.space.largest),
                          found.storage == Dataset::chunked ? as_tuple(found.chunk_shape) : nb::none(),
                          std::const_pointer_cast<ChunkIndex>(found.index), as_bytes(found.pipeline), as_bytes(found.fill),
                          as_tuple(found.external_files, external),
                          found.storage == Dataset::mapped ? as_tuple(found.mappings, mapping) : nb::none());
}

nb::object describe_type(const Datatype& type) {
    return nb::make_tuple(type.kind, type.flags, type.bytes, as_tuple(type.numbers), as_tuple(type.names, as_bytes),
                          as_tuple(type.children, describe_type), as_bytes(type.stored));
}

nb::object parse_datatype(nb::bytes message, int address_bytes) {
    Cursor fields(view_of(message), {address_bytes}, "header");
    return describe_type(Datatype(fields));
}

nb::object parse_filters(nb::bytes message) {
    return as_tuple(parse_pipeline({view_of(message), {}, "header"}), [](const StoredFilter& each) {
        return nb::make_tuple(each.number, as_tuple(each.parameters), as_text(each.name));
    });
}

// Text ends at its first NUL.
void store_as_bytes(const File& file, const HeapObjects& objects, bool is_text, PyObject**& slot) {
    for (const HeapObject& object : objects) {
        nb::object bytes = checked(PyBytes_FromStringAndSize(object.data(), object.size()));
        char* data = PyBytes_AsString(bytes.ptr());
        if (!object.data()) without_gil([&] { object.read(file, data); });
        // In the heap where possible: a search of the fresh copy would wait for its stores.
        if (is_text && std::memchr(object.data() ? object.data() : data, 0, object.size()))
            bytes = checked(PyBytes_FromString(data));
        Py_XDECREF(std::exchange(*slot++, bytes.release().ptr()));
        if (object.size() > 1 << 16 && PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// Only one thread can make Python's objects, so a second one finds the next batch meanwhile.
void read_heap_objects(const File& file, nb::handle pointers, int64_t item_bytes, bool is_text, nb::handle result,
                       int threads) {
    Borrowed stored(pointers), out(result, Borrowed::output | PyBUF_FORMAT);
    int64_t pointer_bytes = 8 + file.widths.address;
    require(std::string_view(out.view.format) == "O" && stored.size() % pointer_bytes == 0, "not pointers and objects");
    PyObject** slot = out.column<PyObject*>(stored.size() / pointer_bytes);
    Cursor elements = file.cursor({reinterpret_cast<char*>(stored.bytes()), size_t(stored.size())}, "heap");
    HeapObjects found, next;
    auto task = [&](int64_t job, int) {
        if (job == 0) with_gil([&] { store_as_bytes(file, found, is_text, slot); });
        else next = follow_pointers(file, elements, item_bytes);
    };
    without_gil([&] {
        for (found = follow_pointers(file, elements, item_bytes); elements.left(); std::swap(found, next))
            parallel_for(2, threads, std::ref(task));
    });
    store_as_bytes(file, found, is_text, slot);
}

// Fixed strings as NumPy holds them: with only NULs after their end.
void pad_with_nuls(nb::handle strings, int64_t size, bool ends_in_spaces) {
    Borrowed text(strings, Borrowed::output);
    require(size > 0 && text.size() % size == 0, "not whole strings");
    WithoutGil released;
    for (uint8_t *first = text.bytes(), *stop; first != text.bytes() + text.size(); first = stop) {
        uint8_t* end = stop = first + size;
        if (!ends_in_spaces) end = std::find(first, stop, 0);
        while (ends_in_spaces && end != first && end[-1] == ' ') --end;
        std::fill(end, stop, 0);
    }
}

}  // namespace

void bind_hdf5(nb::module_& module) {
    module.def("find_superblock", [](const Snapshot& snapshot) {
        Superblock found = without_gil([&] { return find_superblock(snapshot); });
        return nb::make_tuple(found.address, found.writer_flags);
    });
    module.def("parse_datatype", parse_datatype);
    module.def("parse_filters", parse_filters);
    module.def("pad_with_nuls", pad_with_nuls);
    nb::class_<File>(module, "Hdf5File")
        .def("__init__",
             [](File* file, std::shared_ptr<const Snapshot> snapshot, int64_t superblock, bool is_unfinished) {
                 without_gil([&] { new (file) File(snapshot, superblock, is_unfinished); });
             })
        .def_ro("root", &File::root)
        .def_prop_ro("base", [](const File& file) { return file.widths.base; })
        .def_prop_ro("address_bytes", [](const File& file) { return file.widths.address; })
        .def("read_heap_objects", read_heap_objects)
        .def("read_heap_object", [](const File& file, int64_t address, uint32_t index) {
            return as_bytes(without_gil([&] { return read_heap_object(file, address, index); }));
        });
    nb::class_<Object>(module, "Hdf5Object")
        .def("__init__",
             [](Object* object, std::shared_ptr<const File> file, int64_t address) {
                 without_gil([&] { new (object) Object(file, address); });
             })
        .def_prop_ro("kind", [](const Object& object) { return int(object.kind()); })
        .def("names", [](const Object& group) { return as_tuple(without_gil([&] { return link_names(group); }), as_text); })
        .def("link", link)
        .def("attribute_names", [](const Object& object) { return as_tuple(without_gil([&] { return attribute_names(object); }), as_text); })
        .def("attribute", attribute)
        .def("holders_of_references", [](const Object& root) {
            return as_tuple(without_gil([&] { return holders_of_references(root); }),
                            [](const auto& each) { return nb::make_tuple(each.first, as_text(each.second)); });
        })
        .def("datatype", [](const Object& object) { return as_bytes(without_gil([&] { return object.required(Type::datatype); })); })
        .def("named_datatype", [](const Object& object) {
            const Message* message = object.find(Type::datatype);
            if (!message || !(message->flags & Message::shared)) return undefined;
            return shared_owner(*object.file, message->data).value_or(undefined);
        })
        .def("dataset", dataset);
}

}  // namespace slabwise
