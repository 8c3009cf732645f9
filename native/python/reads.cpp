#include "python/reads.h"

#include <nanobind/stl/shared_ptr.h>

#include <deque>

#include "plan/objects.h"

namespace slabwise {
namespace {

// A Request with the Python objects that it points into. Indexer i fills axis i of `out`.
class BoundPlan {
public:
    BoundPlan(nb::handle layout_object, nb::handle indexers, nb::handle out, const Cast& cast)
        : layout_(nb::borrow(layout_object)),
          out_(out.is_none() ? std::nullopt : std::optional<Result>(out)),
          request(out_ ? out_->request(layout(), transfer_for(layout(), cast))
                       : Request{Piece(layout()), transfer_for(layout(), cast), nullptr}) {
        require(!out_ || out_->shape.size() == nb::len(indexers), "the result does not match the indexers");
        if (request.out) request.transfer.expect_result_of(out_->bytes);
        int out_axis = 0;
        for (nb::handle indexer : indexers) add(indexer[0], indexer[1], out_axis++);
    }

    bool fits(const device::Staging* staging) const { return out_ && out_->is_on_device() == bool(staging); }
    const Layout& layout() const { return nb::cast<const Layout&>(layout_); }

private:
    nb::object layout_;
    std::optional<Result> out_;

public:
    Request request;

private:
    // An axis and a range, or several axes and a column for each.
    void add(nb::handle axes, nb::handle indices, int out_axis) {
        auto to_step = [&](int64_t count) -> int64_t {
            require(!out_ || out_->shape[out_axis] == count, "an indexer does not match the result");
            return out_ ? out_->strides[out_axis] : 0;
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
};

nb::list read_plans(const std::vector<const BoundPlan*>& plans, const Settings& settings, nb::handle check,
                    Team* team, device::Staging* staging) {
    for (const BoundPlan* plan : plans) require(plan && plan->fits(staging), "a plan has no such result");
    return as_list(without_gil(check, [&] {
        ResultSink sink(staging);
        Pipeline pipeline(sink, budget_of(settings), team);
        auto layout_of = [&](int64_t item) -> const Layout& { return *plans[item]->request.piece.layout; };
        auto faults = pipeline.run_each(plans.size(), layout_of, [&](int64_t item, Budget share) {
            if (!staging) return pipeline.run(plans[item]->request, share);
            Request request = plans[item]->request;
            request.destination.item = item;
            pipeline.run(request, share);
        });
        for (Fault& fault : sink.finish()) faults.push_back(fault);
        return faults;
    }));
}

// Each fetched object of a grid has to be asked for its size, so the first few stand for all.
int64_t keep_first_objects(Request& request) {
    constexpr int64_t most_chunks = 1 << 15, most_objects = 256;
    for (;; request.piece = request.piece.halves()->first)
        if (request.piece.chunks() <= most_chunks)
            if (int64_t count = Located(request, false, 1).runs.size(); count <= most_objects) return count;
}

nb::tuple measure(const BoundPlan& plan, const Settings& settings, nb::handle check) {
    Request request = plan.request;
    const Layout& layout = *request.piece.layout;
    CostSink cost;
    without_gil(check, [&] {
        bool is_sampled = layout.fetcher && dynamic_cast<const GridObjects*>(layout.objects.get());
        int64_t objects = is_sampled ? keep_first_objects(request) : 0;
        Budget budget = budget_of(settings);
        budget.cache_bytes = 0;
        Pipeline(cost, budget).run(request, budget);
        if (!is_sampled) return;
        int64_t table_bytes = layout.objects->table_bytes;
        if (is_fetched_whole(layout)) cost.request_count = objects;
        else cost.request_count += objects * (1 + (table_bytes && layout.objects->is_table_last));
        cost.total.bytes_read += objects * table_bytes;
    });
    return nb::make_tuple(int64_t(request.piece.chunks()), cost.total.bytes_read, cost.total.bytes_decoded,
                          cost.request_count, cost.furthest_byte);
}

nb::object locations(const BoundPlan& plan, const Settings& settings, nb::handle check) {
    LocationSink sink;
    static_assert(sizeof sink.found[0] == 5 * sizeof(int64_t));
    without_gil(check, [&] {
        Budget budget = budget_of(settings);
        Pipeline(sink, budget).run(plan.request, budget);
        std::sort(sink.found.begin(), sink.found.end(), [](auto& a, auto& b) { return a.first < b.first; });
    });
    return as_table(sink.found.data(), sink.found.size(), 5);
}

}  // namespace

Result::Result(nb::handle out) {
    if (nb::isinstance<OnDevice>(out)) {
        const OnDevice& given = nb::cast<const OnDevice&>(out);
        buffer_ = given.buffer, offset_ = given.offset;
        shape = given.shape, strides = given.strides, item_bytes = given.item_bytes;
    } else {
        host_ = std::make_shared<Borrowed>(out, Borrowed::strided_output);
        const Py_buffer& view = host_->view;
        shape.assign(view.shape, view.shape + view.ndim), strides.assign(view.strides, view.strides + view.ndim);
        item_bytes = view.itemsize;
    }
    bytes = item_bytes;
    for (int64_t size : shape) bytes *= size;
}

Request Result::request(const Layout& layout, const Transfer& transfer, int64_t shift, int64_t item) const {
    require(item_bytes == transfer.to_bytes, "the result is of another type");
    Request request{Piece(layout), transfer, host_ ? host_->bytes() + shift : nullptr, {buffer_, item}};
    if (!host_) request.piece.to = offset_ + shift;
    return request;
}

nb::list as_list(const std::vector<Fault>& faults) {
    nb::list pairs;
    for (const Fault& fault : faults) {
        try {  // nanobind translates an exception only as it leaves a call
            nb::cpp_function([&] { std::rethrow_exception(fault.error); })();
        } catch (const nb::python_error& error) {
            pairs.append(nb::make_tuple(fault.item, error.value()));
        }
    }
    return pairs;
}

void bind_reads(nb::module_& module) {
    using namespace nb::literals;
    nb::class_<Team>(module, "Team").def(nb::init<int>());
    nb::class_<BoundPlan>(module, "Plan")
        .def(nb::init<nb::handle, nb::handle, nb::handle, const Cast&>(), "layout"_a, "indexers"_a, "out"_a.none(),
             "cast"_a.none())
        .def_prop_ro("chunks",
                     [](const BoundPlan& plan) { return nb::steal(PyLong_FromDouble(plan.request.piece.chunks())); })
        .def("locations", locations, "settings"_a, "check"_a.none())
        .def("measure", measure, "settings"_a, "check"_a.none());
    module.def("read_plans", read_plans, "plans"_a, "settings"_a, "check"_a.none(), "team"_a.none(),
               "staging"_a.none() = nb::none());
    module.def("checkpoint", checkpoint);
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
