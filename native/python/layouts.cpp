// Layouts and their indexes, from what a format says of an array.
#include <nanobind/stl/shared_ptr.h>

#include <deque>

#include "device/decoding.h"
#include "plan/objects.h"
#include "python/reads.h"
#include "store/fetcher.h"
#include "store/mapping.h"

namespace slabwise {
namespace {

using Filters = std::vector<std::tuple<Codec, int64_t, int64_t, int64_t>>;
using Grid = std::tuple<std::vector<int64_t>, nb::bytes, std::string, int64_t, bool, int64_t>;

Delegate delegate_to(nb::handle decoder) {
    return [decode = shared(decoder)](auto* from, int64_t bytes, uint32_t skipped, uint8_t* to, int64_t room) {
        call_back([&] {
            Borrowed decoded(call_python(decode.get(), nb::bytes(from, bytes), skipped));
            require(decoded.size() == room, "a decoder gave the wrong number of bytes");
            std::copy_n(decoded.bytes(), room, to);
        });
    };
}

// For an `Objects` of _stores/objects.py. The reference is weak, since a cycle through here is never freed.
class PythonFetcher final : public Fetcher {
public:
    explicit PythonFetcher(nb::handle objects)
        : objects_(shared(nb::weakref(objects))), is_remote_(nb::cast<bool>(objects.attr("is_remote"))) {}

    std::unique_ptr<Delivery> fetch(const std::vector<Wanted>& wanted, bool opens) const override {
        auto delivery = std::make_unique<Held>();
        call_back([&] {
            nb::list requests;
            for (auto [object, start, stop, version] : wanted)
                requests.append(
                    nb::make_tuple(object, start, stop, nb::handle(version ? (PyObject*)version : Py_None)));
            delivery->answers = call_python(nb::handle(objects_.get())().attr("fetch_all"), requests, opens);
            for (nb::handle answer : delivery->answers) {
                if (answer.is_none()) {
                    delivery->each.push_back({nullptr, 0, -1, nullptr});
                } else {
                    const Borrowed& data = delivery->buffers.emplace_back(nb::object(answer[0]));
                    delivery->each.push_back(
                        {data.bytes(), data.size(), nb::cast<int64_t>(answer[1]), answer[2].ptr()});
                }
            }
            require(delivery->each.size() == wanted.size(), "each request needs an answer");
        });
        return delivery;
    }

    void confirm() const override {
        call_back([&] { call_python(nb::handle(objects_.get())().attr("confirm")); });
    }

    bool is_remote() const override { return is_remote_; }

private:
    struct Held final : Delivery {
        ~Held() override {
            with_gil([&] { buffers.clear(), answers.reset(); });
        }
        nb::object answers;
        std::deque<Borrowed> buffers;
    };

    std::shared_ptr<PyObject> objects_;
    bool is_remote_;
};

// Rows of an address, a size, the skipped filters and perhaps an object.
void copy_locations(nb::handle table, Location* to, int64_t count) {
    Borrowed rows(table);
    int64_t width = rows.count<int64_t>() / std::max<int64_t>(count, 1);
    require(!count || width == 3 || width == 4, "not a table of locations");
    for (const int64_t* row = rows.column<int64_t>(count * width); count--; row += width)
        *to++ = {row[0], row[1], row[2], width > 3 ? row[3] : 0};
}

class AskedIndex final : public ChunkIndex {
public:
    explicit AskedIndex(nb::handle function) : function_(shared(function)) {}

    void locate(const int64_t* keys, int64_t count, Location* found, bool) const override {
        call_back([&] {
            copy_locations(call_python(function_.get(), as_table(keys, count, 1).attr("ravel")()), found, count);
        });
    }

private:
    std::shared_ptr<PyObject> function_;
};

void spread(Layout& layout, nb::handle objects) {
    if (nb::isinstance<ListedObjects>(objects))
        return void(layout.objects = nb::cast<std::shared_ptr<ListedObjects>>(objects));
    auto [chunks, prefix, separator, table_bytes, is_table_last, most_stored_bytes] = nb::cast<Grid>(objects);
    auto grid = std::make_shared<GridObjects>(layout, chunks, std::string(view_of(prefix)), separator, table_bytes);
    grid->is_table_last = is_table_last, grid->most_stored_bytes = most_stored_bytes;
    layout.index = grid, layout.objects = grid;
}

void make_layout(nb::pointer_and_handle<Layout> made, std::shared_ptr<const Snapshot> snapshot, int64_t address,
                 std::shared_ptr<const ChunkIndex> index, std::vector<int64_t> shape, std::vector<int64_t> chunk_shape,
                 bool fortran, int64_t item_bytes, nb::handle decoding, nb::bytes fill, nb::handle objects,
                 nb::handle fetcher, int64_t swapped_unit, int trimmed_axis, bool is_reentrant) {
    std::vector<Filter> filters;
    bool is_delegated = PyCallable_Check(decoding.ptr());
    if (is_delegated) filters.push_back({Codec::delegated, 1, 0, 1, delegate_to(decoding)});
    else
        for (auto [codec, element_bytes, block, samples] : nb::cast<Filters>(decoding))
            filters.push_back({codec, element_bytes, block, samples});
    Layout layout(std::move(snapshot), address, std::move(index), std::move(shape), std::move(chunk_shape), fortran,
                  item_bytes, std::move(filters), std::string(view_of(fill)));
    if (!objects.is_none()) spread(layout, objects);
    if (!fetcher.is_none()) layout.fetcher = std::make_shared<PythonFetcher>(fetcher);
    if (swapped_unit) layout.store_swapped(swapped_unit);
    if (trimmed_axis >= 0) {
        require(trimmed_axis < layout.rank() &&
                    layout.byte_steps[trimmed_axis] * layout.chunk_shape[trimmed_axis] == layout.chunk_bytes,
                "only the end of a chunk can be left out");
        for (const Filter& filter : layout.filters)
            require(!filter.has_blocks() && filter.codec != Codec::shuffle,
                    "such a chunk is read in parts, so it must be whole");
    }
    layout.trimmed_axis = trimmed_axis, layout.decodes_serially = is_delegated && !is_reentrant;
    new (made.p) Layout(std::move(layout));
    if (!fetcher.is_none()) made.h.attr("fetcher") = fetcher;  // where the garbage collector can see it
}

std::shared_ptr<ChunkIndex> listed_locations(nb::handle table) {
    std::vector<Location> locations(nb::len(table));
    copy_locations(table, locations.data(), locations.size());
    return std::make_shared<ListedIndex>(std::move(locations));
}

int64_t add_object(ListedObjects& objects, std::optional<nb::bytes> path, int64_t size, int64_t modified_ns) {
    std::string name(path ? view_of(*path) : "");
    require(!path || (!name.empty() && name.find('\0') == name.npos), "not a path");
    return objects.add({std::move(name), size, modified_ns});
}

Layout mapped(Layout layout) {
    auto opened = layout.snapshot->descriptor();
    require(opened && !layout.objects, "only one local file can be mapped");
    layout.map = std::make_shared<WholeMap>(Source{opened->number, nullptr, layout.snapshot->size()});
    return layout;
}

}  // namespace

void bind_layouts(nb::module_& module) {
    using namespace nb::literals;
    nb::class_<ChunkIndex>(module, "ChunkIndex");
    module.def("one_location", [](int64_t address, int64_t bytes) -> std::shared_ptr<ChunkIndex> {
        return std::make_shared<RegularIndex>(Location{address, bytes, 0});
    });
    module.def("regular_locations", [](int64_t address, int64_t bytes, int64_t step) -> std::shared_ptr<ChunkIndex> {
        return std::make_shared<RegularIndex>(Location{address, bytes, 0}, std::vector<int64_t>{1}, std::vector{step});
    });
    module.def("listed_locations", listed_locations);
    module.def("asked_locations", [](nb::handle function) -> std::shared_ptr<ChunkIndex> {
        return std::make_shared<AskedIndex>(function);
    });
    nb::class_<ListedObjects>(module, "ListedObjects")
        .def("__init__", [](ListedObjects* made,
                            int64_t most_bytes) { (new (made) ListedObjects)->most_stored_bytes = most_bytes; })
        .def("add", add_object, "path"_a.none(), "size"_a = -1, "modified_ns"_a = -1);
    nb::class_<Layout>(module, "Layout", nb::dynamic_attr())
        .def("__init__", make_layout, "source"_a, "address"_a, "index"_a, "shape"_a, "chunk_shape"_a, "fortran"_a,
             "item_bytes"_a, "codecs"_a, "fill"_a, "objects"_a = nb::none(), "fetcher"_a = nb::none(),
             "swapped_unit"_a = 0, "trimmed_axis"_a = -1, "is_reentrant"_a = false)
        .def_ro("chunk_shape", &Layout::chunk_shape)
        .def_ro("chunk_bytes", &Layout::chunk_bytes)
        .def_ro("item_bytes", &Layout::item_bytes)
        .def_prop_ro("kernel", [](const Layout& layout) { return device::kernel_for(layout.filters, layout.chunk_bytes); })
        .def("mapped", mapped);
}

}  // namespace slabwise
