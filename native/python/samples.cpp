// Many boxes of many arrays in one call: a training batch, or the parts of files that are joined.
#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <numeric>
#include <system_error>

#include "files/likeness.h"
#include "python/reads.h"
#include "store/open_files.h"

namespace slabwise {
namespace {

// Whether a finder could open its file. Python opens any other in full.
template <class Attempt>
bool succeeds(Attempt attempt) try {
    return attempt();
} catch (const Failure&) {
    return false;
} catch (const std::system_error&) {
    return false;
} catch (const std::invalid_argument&) {  // a file with an impossible shape
    return false;
}

// Empty for text that only stands for another kind of source.
std::string path_of(nb::handle text) {
    if (!PyUnicode_CheckExact(text.ptr())) return "";
    nb::object encoded = nb::steal(PyUnicode_EncodeFSDefault(text.ptr()));
    if (!encoded.is_valid()) throw nb::python_error();
    std::string path(view_of(nb::borrow<nb::bytes>(encoded)));
    return path.find('\0') == path.npos ? path : "";
}

std::vector<std::string> names_of(nb::handle names) {
    std::vector<std::string> found;
    for (nb::handle name : names) found.emplace_back(view_of(nb::cast<nb::bytes>(name)));
    return found;
}

// For each path a layout or None, and a row of numbers: the size, the time of modification, what differs from the
// likeness's model, and then the shape.
nb::tuple find_all(const Finder& finder, nb::list path_list, int rank, const Settings& settings, nb::handle check,
                   const Likeness* likeness) {
    std::vector<std::string> paths;
    for (nb::handle path : path_list) paths.push_back(path_of(path));
    std::vector<std::shared_ptr<Layout>> layouts(paths.size());
    std::vector<int64_t> rows(paths.size() * (3 + rank));
    {
        WithoutGil released(check);
        auto task = [&](int64_t number, int) {
            auto& layout = layouts[number];
            int64_t* row = &rows[number * (3 + rank)];
            auto attempt = [&] {
                return (layout = finder.find_like(paths[number], likeness, row[2])) && layout->rank() == rank;
            };
            if (!succeeds(attempt)) return layout.reset();
            row[0] = layout->snapshot->stamp[2], row[1] = layout->snapshot->stamp[3];
            std::copy(layout->shape.begin(), layout->shape.end(), row + 3);
        };
        parallel_for(paths.size(), budget_of(settings).threads, std::ref(task));
        step_aside();
    }
    nb::list found;
    for (auto& layout : layouts) found.append(layout ? nb::cast(layout) : nb::none());
    return nb::make_tuple(found, as_table(rows.data(), paths.size(), 3 + rank));
}

// Files by number, so that a batch of them needs no step in Python for each.
class Paths {
public:
    // Each name ends in a NUL. An empty one stands for a source that only Python can open.
    Paths(nb::bytes folder, nb::bytes names) : folder_(view_of(folder)), names_(view_of(names)) {
        for (size_t at = 0, end; (end = names_.find('\0', at)) != names_.npos; at = end + 1) starts_.push_back(at);
    }

    size_t size() const { return starts_.size(); }
    std::string operator[](int64_t number) const {
        const char* name = names_.data() + starts_[number];
        return *name ? folder_ + name : "";
    }

private:
    std::string folder_, names_;
    std::vector<size_t> starts_;
};

// The bytes that a strided buffer spans, counted from its first element.
struct Span {
    void add(int64_t count, int64_t step) { (step < 0 ? low : high) += __int128(count - 1) * step; }

    __int128 low = 0, high = 0;
};

class Boxes {
public:
    // A row of the table has a source, a place in `out` in bytes, the corner and the counts.
    Boxes(nb::handle table, std::vector<int64_t> steps, nb::handle out, const Transfer& transfer)
        : table_(table), out_(out), steps_(std::move(steps)), transfer_(transfer) {
        rank_ = int(steps_.size()), width_ = 2 + 2 * rank_, count = table_.count<int64_t>() / width_;
        rows_ = table_.column<int64_t>(count * width_);
        require(int(out_.shape.size()) >= rank_ && out_.bytes, "the result does not match");
        to_steps_.assign(out_.strides.end() - rank_, out_.strides.end());
        Span all;
        for (size_t axis = 0; axis < out_.shape.size(); ++axis) all.add(out_.shape[axis], out_.strides[axis]);
        for (int64_t box = 0; box < count; ++box) {
            Span own{row(box)[1], row(box)[1]};
            for (int axis = 0; axis < rank_; ++axis) own.add(row(box)[2 + rank_ + axis], to_steps_[axis]);
            require(own.low >= all.low && own.high <= all.high, "a box leaves the result");
        }
    }

    int64_t source(int64_t box) const { return row(box)[0]; }

    Request request(int64_t box, const Layout& layout) const {
        require(layout.rank() == rank_ && layout.item_bytes == transfer_.from_bytes, "the array is of another kind");
        const int64_t* fields = row(box);
        Request request = out_.request(layout, transfer_, fields[1], box);
        for (int axis = 0; axis < rank_; ++axis)
            request.piece.add_range(axis, fields[2 + axis], steps_[axis], fields[2 + rank_ + axis], to_steps_[axis]);
        return request;
    }

    // Whether a box decodes more than it takes.
    bool shares_chunks(const Layout& layout) const {
        if (layout.filters.empty() || layout.rank() != rank_) return false;
        double decoded = double(layout.chunk_bytes);
        for (int axis = 0; axis < rank_; ++axis)
            decoded *= double(ceil_div(row(0)[2 + rank_ + axis], layout.chunk_shape[axis]));
        return decoded > double(out_.bytes) / double(count);
    }

    // File by file, so that each is opened once. Boxes that share chunks keep their order, which suits the cache.
    std::vector<int64_t> order(const Layout& layout) const {
        std::vector<int64_t> boxes(count);
        std::iota(boxes.begin(), boxes.end(), 0);
        auto is_before = [&](int64_t first, int64_t second) { return source(first) < source(second); };
        if (!std::is_sorted(boxes.begin(), boxes.end(), is_before) && !shares_chunks(layout))
            std::stable_sort(boxes.begin(), boxes.end(), is_before);
        return boxes;
    }

    int64_t count;

private:
    const int64_t* row(int64_t box) const { return rows_ + box * width_; }

    Borrowed table_;
    Result out_;
    std::vector<int64_t> steps_, to_steps_;
    Transfer transfer_;
    const int64_t* rows_;
    int rank_, width_;
};

// Gives the boxes whose arrays Python has to open, or that a fault kept from being read, and the faults.
nb::tuple read_boxes(const Layout& model, nb::handle sources, const Finder* finder, nb::handle table,
                     std::vector<int64_t> steps, nb::handle out, const Cast& cast, const Settings& settings,
                     nb::handle check, Team* team, device::Staging* staging) {
    require(nb::isinstance<OnDevice>(out) == bool(staging), "only a result on a device is staged");
    Boxes boxes(table, std::move(steps), out, transfer_for(model, cast));
    std::vector<const Layout*> layouts;
    const Paths* paths = finder ? nb::cast<const Paths*>(sources) : nullptr;
    if (!paths)
        for (nb::handle each : sources) layouts.push_back(each.is_none() ? nullptr : nb::cast<const Layout*>(each));
    for (int64_t box = 0; box < boxes.count; ++box)
        require(uint64_t(boxes.source(box)) < (paths ? paths->size() : layouts.size()), "no such source");

    std::vector<uint8_t> is_left(boxes.count, true), is_gone(layouts.size());
    std::vector<Fault> faults;
    {
        WithoutGil released(check);
        std::vector<int64_t> order = boxes.order(model);
        ResultSink sink(staging);
        Pipeline pipeline(sink, budget_of(settings), team);
        auto layout_of = [&](int64_t turn) -> const Layout& {
            const Layout* own = paths ? nullptr : layouts[boxes.source(order[turn])];
            return own ? *own : model;
        };
        faults = pipeline.run_each(boxes.count, std::ref(layout_of), [&](int64_t turn, Budget share) {
            int64_t box = order[turn], source = boxes.source(box);
            if (!paths) {
                if (layouts[source]) pipeline.run(boxes.request(box, *layouts[source]), share), is_left[box] = false;
                return;
            }
            std::string path = (*paths)[source];
            bool is_alike = false;
            std::optional<Failure> fault;  // which counts only if the file has not changed meanwhile
            auto use = [&](const Layout& layout, const Source* bytes) {
                try {
                    if (!(is_alike = layout.shape == model.shape)) return;
                    Request request = boxes.request(box, layout);
                    bytes ? pipeline.run(request, *bytes, share) : pipeline.run(request, share);
                } catch (const Failure& failure) {
                    fault = failure;
                }
            };
            auto visit = [&] { return !path.empty() && finder->visit(path, std::ref(use)); };
            if (!(is_left[box] = !succeeds(visit) || !is_alike) && fault) throw *fault;
        });
        for (Fault& fault : faults) is_left[fault.item = order[fault.item]] = false;
        for (Fault& fault : sink.finish())
            if (!is_left[fault.item]) faults.push_back(fault);

        auto check_one = [&](int64_t source, int) {
            auto* file = layouts[source] ? dynamic_cast<const LocalFile*>(layouts[source]->snapshot.get()) : nullptr;
            is_gone[source] = file && !file->is_current();
        };
        parallel_for(layouts.size(), layouts.size() > 32 ? pipeline.budget.threads : 1, std::ref(check_one));
        step_aside();
    }
    nb::list left;
    for (int64_t box = 0; box < boxes.count; ++box)
        if (is_left[box] || (!paths && is_gone[boxes.source(box)])) left.append(box);
    return nb::make_tuple(left, as_list(faults));
}

// Fills what a box of `counts` leaves free of the C-ordered array of shape `room` at `to`.
void pad(uint8_t* to, const int64_t* counts, const int64_t* room, const int64_t* steps, int rank,
         std::string_view fill) {
    if (std::equal(counts, counts + rank, room)) return;
    if (!std::equal(counts + 1, counts + rank, room + 1))
        for (int64_t row = 0; row < counts[0]; ++row)
            pad(to + row * steps[0], counts + 1, room + 1, steps + 1, rank - 1, fill);
    uint8_t* rest = to + counts[0] * steps[0];
    int64_t bytes = (room[0] - counts[0]) * steps[0], done = fill.size();
    if (!bytes || fill.find_first_not_of(fill[0]) == fill.npos) return void(std::memset(rest, fill[0], bytes));
    for (std::memcpy(rest, fill.data(), done); done < bytes; done *= 2)
        std::memcpy(rest + done, rest, std::min(done, bytes - done));
}

// The files of a batch whose arrays differ in shape. They are opened first, so that the result can be made to fit.
class Samples {
public:
    Samples(const Layout& model, const Paths& paths, const Finder& finder, nb::handle numbers, const Settings& settings,
            nb::handle check, Team* team)
        : model_(model) {
        model_.fetcher = nullptr;  // a finder's layouts have none
        Borrowed borrowed(numbers);
        samples_.resize(borrowed.count<int64_t>());
        const int64_t* listed = borrowed.column<int64_t>(samples_.size());
        for (size_t slot = 0; slot < samples_.size(); ++slot)
            require(uint64_t(listed[slot]) < paths.size(), "no such source");
        auto faults = run(settings, check, team, [&](int64_t slot, Pipeline&, Budget) {
            Sample found;
            auto keep = [&](const Layout& layout, const Source* bytes) {
                found.layout.emplace(layout);
                if (bytes) found.bytes.assign(bytes->memory, bytes->memory + bytes->size);
            };
            std::string path = paths[listed[slot]];
            if (!path.empty() && succeeds([&] { return finder.visit(path, std::ref(keep)); }))
                samples_[slot] = std::move(found);
        });
        if (!faults.empty()) std::rethrow_exception(faults[0].error);
    }

    // A row for each sample: whether it is open, and its shape.
    nb::object shapes() const {
        std::vector<int64_t> rows;
        for (const Sample& sample : samples_) {
            rows.push_back(sample.layout.has_value());
            for (int axis = 0; axis < model_.rank(); ++axis)
                rows.push_back(sample.layout ? sample.layout->shape[axis] : 0);
        }
        return as_table(rows.data(), samples_.size(), 1 + model_.rank());
    }

    // A row of the table has a place in `out` in bytes, the corner, the counts, and the shape of the room at that
    // place. Gives the samples that are not open or have changed since, and the faults. It pads those too.
    nb::tuple read(nb::handle table, nb::handle result, nb::bytes fill_bytes, const Cast& cast,
                   const Settings& settings, nb::handle check, Team* team) {
        Borrowed borrowed(table), out(result, Borrowed::output);
        int rank = model_.rank(), width = 1 + 3 * rank;
        const int64_t* rows = borrowed.column<int64_t>(samples_.size() * width);
        Transfer transfer = transfer_for(model_, cast);
        std::string_view fill = view_of(fill_bytes);
        require(int64_t(fill.size()) == transfer.to_bytes, "the padding is of another type");
        std::vector<uint8_t> is_left(samples_.size(), true);
        std::vector<Fault> faults = run(settings, check, team, [&](int64_t slot, Pipeline& pipeline, Budget share) {
            const int64_t place = rows[slot * width], *corner = &rows[slot * width + 1], *counts = corner + rank,
                          *room = counts + rank;
            int64_t steps[Box::max_rank], bytes = transfer.to_bytes;
            for (int axis = rank - 1; axis >= 0; --axis)
                require(counts[axis] >= 0 && counts[axis] <= room[axis] &&
                            !__builtin_mul_overflow(steps[axis] = bytes, room[axis], &bytes),
                        "a box leaves its room");
            Sample sample = std::exchange(samples_[slot], {});
            require(place >= 0 && bytes <= out.size() - place, "a box leaves the result");
            if (bytes) pad(out.bytes() + place, counts, room, steps, rank, fill);
            if (!sample.layout) return;
            Request request{Piece(*sample.layout), transfer, out.bytes() + place};
            for (int axis = 0; axis < rank; ++axis)
                request.piece.add_range(axis, corner[axis], 1, counts[axis], steps[axis]);
            if (!sample.bytes.empty()) {
                is_left[slot] = false;
                return pipeline.run(request, {-1, sample.bytes.data(), int64_t(sample.bytes.size())}, share);
            }
            auto& file = static_cast<const LocalFile&>(*sample.layout->snapshot);
            is_left[slot] = !succeeds([&] { return pipeline.run(request, share), file.is_current(); });
        });
        nb::list left;
        for (size_t slot = 0; slot < samples_.size(); ++slot)
            if (is_left[slot]) left.append(slot);
        return nb::make_tuple(left, as_list(faults));
    }

private:
    struct Sample {
        std::optional<Layout> layout;
        std::vector<uint8_t> bytes;  // of a file that was read whole
    };

    template <class Work>
    std::vector<Fault> run(const Settings& settings, nb::handle check, Team* team, Work work) {
        WithoutGil released(check);
        MemorySink sink;
        Pipeline pipeline(sink, budget_of(settings), team);
        auto faults = pipeline.run_each(
            samples_.size(), [&](int64_t) -> const Layout& { return model_; },
            [&](int64_t slot, Budget share) { work(slot, pipeline, share); });
        step_aside();
        return faults;
    }

    Layout model_;
    std::vector<Sample> samples_;
};

}  // namespace

void bind_samples(nb::module_& module) {
    using namespace nb::literals;
    nb::class_<Likeness>(module, "Likeness")
        .def("__init__", [](Likeness* likeness, const Layout& model, nb::list listed, nb::list attribute_names) {
            std::vector<Probe> probes;
            for (nb::handle probe : listed) probes.push_back({names_of(probe[0]), nb::cast<int>(probe[1])});
            std::vector<std::string> names = names_of(attribute_names);
            without_gil([&] { new (likeness) Likeness(model, probes, names); });
        });
    nb::class_<Paths>(module, "Paths").def(nb::init<nb::bytes, nb::bytes>());
    nb::class_<Samples>(module, "Samples")
        .def(nb::init<const Layout&, const Paths&, const Finder&, nb::handle, const Settings&, nb::handle, Team*>(),
             "model"_a, "paths"_a, "finder"_a, "numbers"_a, "settings"_a, "check"_a.none(), "team"_a.none())
        .def("shapes", &Samples::shapes)
        .def("read", &Samples::read, "table"_a, "out"_a, "fill"_a, "cast"_a.none(), "settings"_a, "check"_a.none(),
             "team"_a.none());
    nb::class_<Finder>(module, "Finder")
        .def_static("by_header", [](const Layout& model,
                                    nb::bytes header) { return by_header(model, std::string(view_of(header))); })
        .def_static("by_member",
                    [](const Layout& model, nb::bytes member, nb::bytes header, bool is_only) {
                        return by_member(model, std::string(view_of(member)), std::string(view_of(header)), is_only);
                    })
        .def_static("by_path",
                    [](const Layout& model, nb::list names, bool is_only, std::string journal_suffix) {
                        std::vector<std::string> path = names_of(names);
                        return without_gil([&] { return by_path(model, path, is_only, journal_suffix); });
                    })
        .def_static("by_tags",
                    [](const Layout& model, std::vector<int> ignored) {
                        return without_gil([&] { return by_tags(model, ignored); });
                    })
        .def_static("by_documents",
                    [](const Layout& model, nb::list listed, nb::bytes prefix) {
                        std::vector<Document> documents;
                        for (nb::handle each : listed) {
                            auto [name, exists, content] =
                                nb::cast<std::tuple<nb::bytes, bool, std::optional<nb::bytes>>>(each);
                            documents.push_back({std::string(view_of(name)), exists, {}});
                            if (content) documents.back().content = view_of(*content);
                        }
                        return by_documents(model, std::move(documents), std::string(view_of(prefix)));
                    })
        .def("only_like", only_like)
        .def("find_all", find_all, "paths"_a, "rank"_a, "settings"_a, "check"_a.none(),
             "likeness"_a.none() = nb::none());
    module.def("read_boxes", read_boxes, "model"_a, "sources"_a, "finder"_a.none(), "table"_a, "steps"_a, "out"_a,
               "cast"_a.none(), "settings"_a, "check"_a.none(), "team"_a.none(), "staging"_a.none() = nb::none());
}

}  // namespace slabwise
