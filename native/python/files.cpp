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
    for (int64_t row = 0; row < count; ++row) {
        require(size[row] <= row_bytes, "a range is longer than its row");
        file.source().read(offset[row], size[row], to.bytes() + row * row_bytes);
    }
}

}  // namespace

void bind_files(nb::module_& module) {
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
