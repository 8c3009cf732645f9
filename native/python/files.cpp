#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include "base/source.h"
#include "python/support.h"

namespace slabwise {
namespace {

void read_into(const File& file, int64_t offset, nb::handle buffer) {
    Borrowed to(buffer, Borrowed::output);
    WithoutGil released;
    file.source().read(offset, to.size(), to.bytes());
}

void read_rows(const File& file, nb::handle offsets, nb::handle sizes, nb::handle buffer) {
    Borrowed offset_column(offsets), size_column(sizes), to(buffer, Borrowed::output);
    int64_t count = offset_column.count<int64_t>();
    if (count == 0) return;
    const int64_t *offset = offset_column.column<int64_t>(count), *size = size_column.column<int64_t>(count);
    int64_t row_bytes = to.size() / count;
    WithoutGil released;
    file.source().hint_if_cold(count, [&](int64_t row) { return std::pair(offset[row], size[row]); });
    for (int64_t row = 0; row < count; ++row) {
        require(size[row] <= row_bytes, "a range is longer than its row");
        file.source().read(offset[row], size[row], to.bytes() + row * row_bytes);
    }
}

// Unlike Python's mmap, this keeps no descriptor.
nb::object map_file(int descriptor, size_t bytes) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    using Mapped = std::pair<void*, size_t>;
    nb::capsule owner(new Mapped(memory, bytes), [](void* held) noexcept {
        auto* mapped = static_cast<Mapped*>(held);
        munmap(mapped->first, mapped->second);
        delete mapped;
    });
    return nb::cast(nb::ndarray<nb::numpy, uint8_t>(memory, {bytes}, owner));
}

}  // namespace

void bind_files(nb::module_& module) {
    module.def("map_file", map_file);
    nb::class_<File>(module, "File")
        .def("__init__",
             [](File* file, int descriptor, nb::bytes path) { new (file) File(descriptor, {path.c_str(), path.size()}); })
        .def_prop_ro("stamp", &File::stamp)
        .def_prop_ro("descriptor", [](const File& file) { return file.source().descriptor; })
        .def("changed", &File::changed)
        .def("read_into", read_into)
        .def("read_rows", read_rows);
}

}  // namespace slabwise
