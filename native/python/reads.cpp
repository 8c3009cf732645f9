#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "python/support.h"
#include "read/schedule.h"

namespace slabwise {
namespace {

using Cast = std::optional<std::pair<std::string, std::string>>;
using Filters = std::vector<std::tuple<Codec, int64_t, int64_t>>;

void make_layout(Layout* layout, std::vector<int64_t> shape, std::vector<int64_t> chunk_shape, bool fortran,
                 int64_t item_bytes, const Filters& settings, nb::bytes fill, Token token) {
    std::vector<Filter> filters;
    for (auto [codec, element_bytes, block_elements] : settings) filters.push_back({codec, element_bytes, block_elements});
    new (layout) Layout(shape, chunk_shape, fortran, item_bytes, filters, {fill.c_str(), fill.size()}, token);
}

// The fetched parts of a remote file, with the Python buffers that hold them.
class Fetched {
public:
    Fetched(int64_t size, nb::list parts) : size_(size) {
        for (nb::handle part : parts) {
            int64_t start = nb::cast<int64_t>(part[0]);
            const Borrowed& data = buffers_.emplace_back(nb::object(part[1]));
            require(start >= (parts_.empty() ? 0 : parts_.back().stop) && data.size() <= size - start,
                    "parts must ascend, and lie in the file");
            parts_.push_back({start, start + data.size(), data.bytes()});
        }
    }
    Fetched(const Fetched&) = delete;

    Source source() const { return {-1, nullptr, size_, &parts_}; }

private:
    int64_t size_;
    std::deque<Borrowed> buffers_;
    std::vector<Part> parts_;
};

// A Plan with the Python buffers that it points into. Lane i fills axis i of `out`.
class BoundPlan {
public:
    BoundPlan(const Layout& layout, nb::list lanes, nb::handle out, const Cast& cast)
        : transfer_(cast ? Transfer(cast->first, cast->second) : Transfer(layout.item_bytes)),
          plan_(layout, transfer_.to_bytes) {
        require(transfer_.from_bytes == layout.item_bytes, "the cast is for another type");
        if (!out.is_none()) {
            out_.emplace(out, Borrowed::strided_output);
            require(out_->view.ndim == int(lanes.size()) && out_->view.itemsize == transfer_.to_bytes,
                    "the result does not match the lanes");
        }
        for (size_t i = 0; i < lanes.size(); ++i) add(nb::cast<nb::tuple>(lanes[i]), i);
        plan_.finish();
    }

    int64_t chunks() const { return plan_.chunks(); }
    void keys(nb::handle to) const { plan_.keys(Borrowed(to, Borrowed::output).column<int64_t>(chunks())); }

    void run(nb::handle source, nb::handle locations, int threads, int64_t memory_bytes, bool use_cache,
             nb::handle check) const {
        require(out_.has_value(), "this plan has no result");
        with_read(source, locations, use_cache, [&](const Read& read, WithoutGil& released) {
            run_read(read, {threads, memory_bytes}, released.poll(check));
        });
    }

    std::pair<int64_t, int64_t> measure(nb::handle source, nb::handle locations) const {
        Tally cost;
        with_read(source, locations, false, [&](const Read& read, WithoutGil&) { cost = measure_read(read); });
        return {cost.bytes_read, cost.bytes_decoded};
    }

    nb::object stretches(nb::handle source, nb::handle locations, bool use_cache, int64_t max_gap_bytes, int64_t most) {
        Stretches found{max_gap_bytes, most};
        try {
            with_read(source, locations, use_cache, [&](const Read& read, WithoutGil&) { held_ = list_read(read, found); });
        } catch (Stretches::TooMany) {
            return nb::none();
        }
        return nb::bytes(found.ends.data(), found.ends.size() * sizeof(int64_t));
    }

private:
    void add(const nb::tuple& lane, size_t out_axis) {
        auto number = [&](int field) { return nb::cast<int64_t>(lane[field]); };
        auto to_step = [&](int64_t count) -> int64_t {
            require(!out_ || out_->view.shape[out_axis] == count, "a lane does not match the result");
            return out_ ? out_->view.strides[out_axis] : transfer_.to_bytes;
        };
        require(lane.size() == 4, "a lane has four fields");
        if (nb::isinstance<nb::int_>(lane[1]))
            return plan_.add_range(int(number(0)), number(1), number(2), number(3), to_step(number(3)));
        int64_t count = nb::len(nb::object(lane[1]));
        auto column = [&](int field) { return columns_.emplace_back(lane[field]).column<int64_t>(count); };
        int64_t extent = out_ ? out_->view.shape[out_axis] : INT32_MAX;
        plan_.add_picks(int(number(0)), column(1), column(2), column(3), count, extent, to_step(extent));
    }

    template <class Use>
    void with_read(nb::handle source, nb::handle locations, bool use_cache, Use use) const {
        std::optional<Borrowed> memory;
        Source stored;
        if (nb::isinstance<File>(source)) stored = nb::cast<const File&>(source).source();
        else if (nb::isinstance<Fetched>(source)) stored = nb::cast<const Fetched&>(source).source();
        else stored = {-1, memory.emplace(source).bytes(), memory->size()};
        Borrowed table(locations);
        Read read{plan_, table.column<Location>(chunks()), stored, transfer_, out_ ? out_->bytes() : nullptr, use_cache};
        if (!held_.empty()) read.held = held_.data();
        WithoutGil released;
        use(read, released);
    }

    Transfer transfer_;
    Plan plan_;
    std::optional<Borrowed> out_;
    std::deque<Borrowed> columns_;
    std::vector<std::shared_ptr<DecodedChunk>> held_;
};

void keep_chunk(Token token, int64_t key, nb::handle data) {
    Borrowed from(data);
    auto chunk = std::make_shared<DecodedChunk>();
    std::memcpy(chunk->bytes.reserve_to_fill(from.size()), from.bytes(), chunk->size = from.size());
    decoded_chunks().put(token, key, chunk, from.size());
}

nb::object find_chunk(Token token, int64_t key) {
    using Held = std::shared_ptr<DecodedChunk>;
    Held chunk = decoded_chunks().find(token, key);
    if (!chunk || chunk->block_bytes || chunk->shuffled_by != 1) return nb::none();
    nb::capsule owner(new Held(chunk), [](void* held) noexcept { delete static_cast<Held*>(held); });
    return nb::cast(nb::ndarray<nb::numpy, const uint8_t>(chunk->bytes.data(), {size_t(chunk->size)}, owner));
}

}  // namespace

void bind_reads(nb::module_& module) {
    using namespace nb::literals;
    nb::class_<Layout>(module, "Layout").def("__init__", make_layout);
    nb::class_<BoundPlan>(module, "Plan")
        .def(nb::init<const Layout&, nb::list, nb::handle, const Cast&>(), "layout"_a, "lanes"_a, "out"_a.none(),
             "cast"_a.none(), nb::keep_alive<1, 2>())
        .def_prop_ro("chunks", &BoundPlan::chunks)
        .def("keys", &BoundPlan::keys)
        .def("run", &BoundPlan::run, "source"_a, "locations"_a, "threads"_a, "memory_bytes"_a, "use_cache"_a,
             "check"_a.none())
        .def("measure", &BoundPlan::measure)
        .def("stretches", &BoundPlan::stretches);
    nb::class_<Fetched>(module, "Fetched").def(nb::init<int64_t, nb::list>());
    module.def("can_cast", Transfer::can_cast);
    module.def("resize_cache", [](int64_t bytes) { decoded_chunks().resize(bytes); });
    module.def("cached_bytes", [] { return decoded_chunks().weight(); });
    module.def("keep_chunk", keep_chunk);
    module.def("find_chunk", find_chunk);
    module.def("work_done", [] {
        return std::tuple(total_bytes_read.load(), total_bytes_decoded.load(), total_bytes_hinted.load());
    });
}

}  // namespace slabwise
