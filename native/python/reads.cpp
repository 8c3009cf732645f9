#include "python/reads.h"

#include <nanobind/stl/shared_ptr.h>

#include <deque>

#include "store/mapping.h"

#include "plan/objects.h"

namespace slabwise {
namespace {

// An index that answers for the chunks of one object, with the layout that it borrows.
struct ObjectIndex {
    std::shared_ptr<const ChunkIndex> index;
    int64_t size;
    nb::object layout;
};

ObjectIndex object_index(nb::handle layout_object, int64_t size, nb::handle stored_table) {
    const Layout& layout = nb::cast<const Layout&>(layout_object);
    Borrowed table(stored_table);
    require(layout.objects && (size < layout.objects->table_bytes || table.size() == layout.objects->table_bytes),
            "not the object's table");
    return {index_in_object(layout, size, table.bytes()), std::max<int64_t>(size, 0), nb::borrow(layout_object)};
}

// A Request with the Python objects that it points into. Indexer i fills axis i of `out`.
class BoundPlan {
public:
    BoundPlan(nb::handle layout_object, nb::handle indexers, nb::handle out, const Cast& cast)
        : layout_(nb::borrow(layout_object)),
          request{Piece(layout()), transfer_for(layout(), cast), nullptr},
          index_(layout().index),
          source_bytes_(layout().snapshot->size()) {
        if (!out.is_none()) {
            out_ = std::make_shared<Borrowed>(out, Borrowed::strided_output);
            require(out_->view.ndim == int(nb::len(indexers)) && out_->view.itemsize == request.transfer.to_bytes,
                    "the result does not match the indexers");
            request.out = out_->bytes();
            request.transfer.expect_result_of(out_->size());
        }
        int out_axis = 0;
        for (nb::handle indexer : indexers) add(indexer[0], indexer[1], out_axis++);
    }

    const Layout& layout() const { return nb::cast<const Layout&>(layout_); }

    // Empty where it cannot be cut.
    std::vector<BoundPlan> halves(bool within_chunk) const {
        auto pieces = request.piece.halves(within_chunk);
        std::vector<BoundPlan> both(pieces ? 2 : 0, *this);
        if (pieces) both[0].request.piece = pieces->first, both[1].request.piece = pieces->second;
        return both;
    }

    std::vector<std::pair<int64_t, BoundPlan>> by_object() const {
        require(layout().objects.has_value(), "the array is not spread over objects");
        ObjectPieces pieces(request.piece);
        std::vector<std::pair<int64_t, BoundPlan>> parts;
        for (int64_t i = 0; i < pieces.count(); ++i) {
            auto [number, piece] = pieces[i];
            parts.emplace_back(number, *this).second.request.piece = std::move(piece);
        }
        return parts;
    }

    void enter(const ObjectIndex& object) {
        require(object.layout.is(layout_), "the object is another array's");
        index_ = object.index, source_bytes_ = object.size;
    }

    bool hold_cached() {
        std::vector<std::shared_ptr<DecodedChunk>> held;
        for (int64_t key : Plan(request.piece, request.transfer.to_bytes).keys()) {
            auto& kept = held.emplace_back(decoded_chunks().find(layout().token, key));
            if (!kept || kept->block_bytes || kept->size != layout().chunk_bytes) return false;
        }
        return held_ = std::move(held), true;
    }

    void locate() {
        index_ = without_gil([&] { return index_of(Located(request, *index_, 1)); });
    }

    nb::object ranges(bool use_cache, int64_t max_gap_bytes, int64_t most) {
        Stretches found{max_gap_bytes, most};
        std::vector<Part> nothing;
        try {
            held_ = without_gil(
                [&] { return list_read(Located(request, *index_, 1).read(source_of(nothing), use_cache), found); });
        } catch (Stretches::TooMany) {
            return nb::none();
        }
        return nb::bytes(found.ends.data(), found.ends.size() * sizeof(int64_t));
    }

    std::vector<Part> parts_of(nb::handle fetched, std::deque<Borrowed>& buffers) const {
        std::vector<Part> parts;
        for (nb::handle part : fetched) {
            int64_t start = nb::cast<int64_t>(part[0]), size = buffers.emplace_back(nb::object(part[1])).size();
            require(start >= (parts.empty() ? 0 : parts.back().stop) && size <= source_bytes_ - start,
                    "parts must ascend, and lie in the file");
            parts.push_back({start, start + size, buffers.back().bytes()});
        }
        return parts;
    }

    void run_on(const std::vector<Part>& parts, bool use_cache, Budget budget) const {
        Located located(request, *index_, 1);
        Read read = located.read(source_of(parts), use_cache);
        if (!held_.empty()) read.held = held_.data();
        run_read(read, budget);
    }

    int64_t written_chunks() const {
        WithoutGil released;
        auto locations = Located(request, *index_, 1).locations;
        return std::count_if(locations.begin(), locations.end(), [](const Location& at) { return at.address >= 0; });
    }

    std::pair<int64_t, int64_t> measure(const Settings& settings, nb::handle check) const {
        WithoutGil released(check);
        Tally cost = slabwise::measure(request, budget_of(settings));
        return {cost.bytes_read, cost.bytes_decoded};
    }

private:
    nb::object layout_;

public:
    Request request;

private:
    Source source_of(const std::vector<Part>& parts) const { return {-1, nullptr, source_bytes_, &parts}; }

    // An axis and a range, or several axes and a column for each.
    void add(nb::handle axes, nb::handle indices, int out_axis) {
        auto to_step = [&](int64_t count) -> int64_t {
            require(!out_ || out_->view.shape[out_axis] == count, "an indexer does not match the result");
            return out_ ? out_->view.strides[out_axis] : 0;
        };
        if (PyRange_Check(indices.ptr())) {
            static nb::handle start = nb::str("start").release(), step = nb::str("step").release();
            int64_t count = nb::len(indices);
            request.piece.add_range(nb::cast<int>(axes), nb::cast<int64_t>(indices.attr(start)),
                                    count > 1 ? nb::cast<int64_t>(indices.attr(step)) : 1, count, to_step(count));
            return;
        }
        std::deque<Borrowed> buffers;
        std::vector<const int64_t*> columns;
        int64_t count = nb::len(nb::object(indices[0])), step = to_step(count);
        for (nb::handle column : indices) columns.push_back(buffers.emplace_back(column).column<int64_t>(count));
        auto listed = nb::cast<std::vector<int>>(axes);
        WithoutGil released;
        request.piece.add_points(listed, columns, count, step);
    }

    std::shared_ptr<const ChunkIndex> index_;
    int64_t source_bytes_;
    std::shared_ptr<Borrowed> out_;
    std::vector<std::shared_ptr<DecodedChunk>> held_;
};

// About how many bytes each handles.
double bytes_each(const std::vector<const BoundPlan*>& plans) {
    double total_bytes = 0, largest_chunk = 0;
    for (const BoundPlan* plan : plans) {
        require(plan && plan->request.out, "a plan has no result");
        const Piece& piece = plan->request.piece;
        double chunk_bytes = piece.layout->filters.empty() ? 0 : double(piece.layout->chunk_bytes),
               bytes = piece.elements() * double(piece.layout->item_bytes);
        total_bytes += std::max(bytes, piece.chunks() * chunk_bytes),
            largest_chunk = std::max(largest_chunk, chunk_bytes);
    }
    return std::max(total_bytes / double(plans.size()), largest_chunk);
}

void run_plans(const std::vector<const BoundPlan*>& plans, const Settings& settings, nb::handle check) {
    if (plans.empty()) return;
    WithoutGil released(check);
    read_batch(plans.size(), bytes_each(plans), budget_of(settings),
               [&](int64_t number, Budget share) { read(plans[number]->request, share); });
}

void run_fetched(const std::vector<const BoundPlan*>& plans, nb::list fetched, bool use_cache, const Settings& settings,
                 nb::handle check) {
    require(!plans.empty() && plans.size() == fetched.size(), "each plan needs its parts");
    double each = bytes_each(plans);
    std::deque<Borrowed> buffers;
    std::vector<std::vector<Part>> parts;
    for (size_t i = 0; i < plans.size(); ++i) parts.push_back(plans[i]->parts_of(fetched[i], buffers));
    Budget budget = budget_of(settings);
    int workers = int(std::clamp<double>(double(budget.memory_bytes) / (4 * each), 1,
                                         double(std::min<size_t>(budget.threads, plans.size()))));
    Budget share{budget.threads / workers, budget.memory_bytes / workers, budget.cache_bytes};
    WithoutGil released(check);
    TrimAtExit trim;
    auto task = [&](int64_t number, int) { plans[number]->run_on(parts[number], use_cache, share); };
    parallel_for(plans.size(), workers, std::ref(task));
}

// The map is of the plan's own file. False where the ordinary way is to be taken.
bool run_mapped(const BoundPlan& plan, const WholeMap& map, int64_t probe, const Settings& settings, nb::handle check) {
    const Layout& layout = *plan.request.piece.layout;
    require(plan.request.out && !layout.objects, "the plan has no result, or no single file");
    WithoutGil released(check);
    auto opened = layout.snapshot->descriptor();
    if (!opened || Source{opened->number}.is_cold(probe)) return false;  // hints then keep the disk busier than faults
    return map.use([&](const Source& source) { read(plan.request, source, budget_of(settings)); });
}

void map_whole(WholeMap* map, const LocalFile& file) {
    new (map) WholeMap({file.descriptor()->number, nullptr, file.size()});
}

}  // namespace

void bind_reads(nb::module_& module) {
    using namespace nb::literals;
    nb::class_<ObjectIndex>(module, "ObjectIndex");
    module.def("object_index", object_index);
    nb::class_<BoundPlan>(module, "Plan")
        .def(nb::init<nb::handle, nb::handle, nb::handle, const Cast&>(), "layout"_a, "indexers"_a, "out"_a.none(),
             "cast"_a.none())
        .def_prop_ro("chunks",
                     [](const BoundPlan& plan) { return nb::steal(PyLong_FromDouble(plan.request.piece.chunks())); })
        .def("halves", &BoundPlan::halves)
        .def("locate", &BoundPlan::locate)
        .def("ranges", &BoundPlan::ranges)
        .def("written_chunks", &BoundPlan::written_chunks)
        .def("by_object", &BoundPlan::by_object)
        .def("enter", &BoundPlan::enter)
        .def("hold_cached", &BoundPlan::hold_cached)
        .def_prop_ro("first_key", [](const BoundPlan& plan) { return first_key(plan.request.piece); })
        .def("measure", &BoundPlan::measure, "settings"_a, "check"_a.none());
    module.def("run_plans", run_plans, "plans"_a, "settings"_a, "check"_a.none());
    module.def("run_fetched", run_fetched, "plans"_a, "parts"_a, "use_cache"_a, "settings"_a, "check"_a.none());
    nb::class_<WholeMap>(module, "WholeMap").def("__init__", map_whole);
    module.def("run_mapped", run_mapped, "plan"_a, "map"_a, "probe"_a, "settings"_a, "check"_a.none());
    module.def("chunks_per_piece", [](const Settings& settings) { return chunks_per_piece(budget_of(settings)); });
    module.def("can_cast", Transfer::can_cast);
    module.def("resize_cache", [](int64_t bytes) {
        decoded_chunks().resize(bytes);
        if (!bytes) admission.reset();
    });
    module.def("cached_bytes", [] { return decoded_chunks().weight(); });
    module.def("work_done", [] {
        return std::tuple(total_bytes_read.load(), total_bytes_decoded.load(), total_bytes_hinted.load());
    });
}

}  // namespace slabwise
