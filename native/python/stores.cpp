#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "python/support.h"
#include "store/fetcher.h"

namespace slabwise {
namespace {

// Bytes that only Python can get at. It has a weak reference to its owner, since a cycle through here is never freed.
class PythonSnapshot final : public Snapshot {
public:
    PythonSnapshot(const Stamp& stamp, nb::handle owner) : Snapshot(stamp), owner_(nb::weakref(owner)) {}

    void read(int64_t offset, int64_t bytes, uint8_t* to) const override {
        check_range(offset, bytes, size());
        call_back([&] {
            Borrowed data(call_python(owner_().attr("read"), offset, bytes));
            require(data.size() == bytes, "a read gave the wrong number of bytes");
            std::copy_n(data.bytes(), bytes, to);
        });
    }

    void expect(const Ranges& ranges) const override {
        call_back([&] { call_python(owner_().attr("expect"), ranges); });
    }

private:
    nb::object owner_;
};

void read_into(const Snapshot& file, int64_t offset, nb::handle buffer) {
    Borrowed to(buffer, Borrowed::output);
    WithoutGil released;
    file.read(offset, to.size(), to.bytes());
}

std::string path_from(const nb::bytes& path) {
    require(view_of(path).find('\0') == std::string_view::npos, "embedded null byte");
    return path.c_str();
}

void open_file(LocalFile* file, nb::bytes path) {
    std::string name = path_from(path);
    WithoutGil released;
    new (file) LocalFile(name);
}

std::optional<Stamp> stamp_at(nb::bytes path) {
    return without_gil([name = path_from(path)] { return os::stamp_at(name); });
}

bool is_link(nb::bytes path) {
    return without_gil([name = path_from(path)] { return os::is_link(name); });
}

// Ranges that can all be in flight at once take one round trip as they are.
Ranges merge_for_requests(Ranges ranges) {
    ranges = merge_ranges(std::move(ranges), least_gap_bytes);
    return ranges.size() <= requests_in_flight ? ranges : merge_ranges(std::move(ranges), widest_gap_bytes);
}

// Unlike Python's mmap, this keeps no descriptor.
nb::object map_file(int descriptor, size_t bytes) {
    uint8_t* memory = os::map(descriptor, 0, bytes, os::Access::write);
    if (!memory) throw std::bad_alloc();
    nb::capsule owner(new os::Map{memory, int64_t(bytes)}, [](void* held) noexcept {
        std::unique_ptr<os::Map> map(static_cast<os::Map*>(held));
        os::unmap(map->memory, map->bytes);
    });
    return nb::cast(nb::ndarray<nb::numpy, uint8_t>(memory, {bytes}, owner));
}

}  // namespace

void bind_stores(nb::module_& module) {
    module.def("map_file", map_file);
    module.def("merge_ranges", merge_for_requests);
    module.attr("REQUESTS_IN_FLIGHT") = requests_in_flight, module.attr("REQUEST_BYTES") = request_bytes;
    nb::class_<Snapshot>(module, "Snapshot").def_ro("stamp", &Snapshot::stamp).def("read_into", read_into);
    nb::class_<PythonSnapshot, Snapshot>(module, "PythonSnapshot").def(nb::init<const Stamp&, nb::handle>());
    nb::class_<LocalFile, Snapshot>(module, "LocalFile")
        .def("__init__", open_file)
        .def("changed", &LocalFile::changed)
        .def("is_locked_by_writer", &LocalFile::is_locked_by_writer)
        .def("is_being_written", &LocalFile::is_being_written)
        .def("is_settled", &LocalFile::is_settled)
        .def("release", &LocalFile::release);
    nb::class_<LiveFile, Snapshot>(module, "LiveFile")
        .def("__init__",
             [](LiveFile* file, nb::bytes path, int descriptor, const Stamp& stamp, bool grows) {
                 new (file) LiveFile(path_from(path), descriptor, stamp, grows);
             })
        .def("release", &LiveFile::release);
    nb::class_<ScratchFile, Snapshot>(module, "ScratchFile").def(nb::init<int, const Stamp&, bool>());
    module.def("is_on_local_disk", os::is_on_local_disk);
    module.def("is_locked", os::is_locked);
    module.def("stamp_of", os::stamp_of);
    module.def("stamp_at", stamp_at);
    module.def("is_link", is_link);
}

}  // namespace slabwise
