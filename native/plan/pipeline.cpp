#include "plan/pipeline.h"

#include <algorithm>
#include <random>
#include <system_error>

#include "plan/objects.h"
#include "plan/workspaces.h"
#include "store/fetcher.h"

namespace slabwise {
namespace {

// A chunk's share of the budget: its key, its location, and the index nodes that hold it.
constexpr int64_t bytes_per_chunk = 1024, most_chunks = 1 << 15;

bool is_one_piece(const Request& request, Budget budget) {
    return request.piece.chunks() <= double(std::clamp<int64_t>(budget.memory_bytes / bytes_per_chunk, 1, most_chunks));
}

std::array<Request, 2> halves(const Request& request) {
    auto [first, second] = *request.piece.halves();
    auto with = [&](Piece& half) { return Request{std::move(half), request.transfer, request.out, request.destination}; };
    return {with(first), with(second)};
}

// In storage order.
template <class Visit>
void visit_pieces(const Request& request, Budget budget, const Visit& visit) {
    if (is_one_piece(request, budget)) return visit(request, budget);
    for (const Request& half : halves(request)) checkpoint(), visit_pieces(half, budget, visit);
}

bool waits(const Layout& layout) { return layout.fetcher && layout.fetcher->is_remote(); }

// Hints keep a disk busier than page faults do, so a map is used only for a file that seems to be cached.
bool seems_cached(const Source& file) {
    thread_local std::minstd_rand probes;
    return file.size && !file.is_cold(std::uniform_int_distribution<int64_t>(0, file.size - 1)(probes));
}

// The system reads ahead only within a file, so small files that are not cached would wait for the disk in turn.
void hint_files(const Objects& objects, const std::vector<Run>& runs, int64_t index, int64_t& hinted) {
    constexpr int64_t files_ahead = 16, most_bytes = 2 << 20;
    if (hinted < index || hinted >= index + files_ahead) hinted = index;  // the thread has moved to another stretch
    while (hinted + 1 < std::min<int64_t>(runs.size(), index + files_ahead)) {
        try {
            ObjectFile file(objects.file(runs[++hinted].object));
            if (file.source.size <= most_bytes) file.source.hint(0, file.source.size);
        } catch (const Failure&) {  // the file's own read reports the error
        }
    }
}

}  // namespace

Pipeline::Pipeline(Sink& sink, Budget budget, Team* team)
    : budget(budget),
      own_team_(budget.threads),
      shared_{sink, team ? *team : own_team_, Allowance(std::min<int64_t>(budget.memory_bytes / 3, 1 << 30)),
              Allowance(budget.memory_bytes)} {}

Pipeline::~Pipeline() { trim_workspaces(std::min(budget.memory_bytes, budget.cache_bytes) / 8); }

// Two halves go side by side, so that the threads have chunks to read while a piece is planned, and when it ends.
template <class Visit>
void Pipeline::for_each_piece(const Request& request, Budget share, bool is_remote, Visit visit) {
    const Layout& layout = *request.piece.layout;
    // A read larger than the cache would only empty it.
    if (request.piece.chunks() * double(layout.chunk_bytes) > double(share.cache_bytes)) share.cache_bytes = 0;
    if (request.transfer.is_fold()) share.threads = 1;
    bool is_serial = request.transfer.is_fold() || layout.decodes_serially || (layout.fetcher && !is_remote) ||
                     double(share.memory_bytes) < 2 * bytes_per_worker(layout, layout.chunk_bytes);
    if (is_serial || is_one_piece(request, share)) return visit_pieces(request, share, visit);
    share.memory_bytes /= 2;
    auto both = halves(request);
    auto task = [&](int64_t half, int) { visit_pieces(both[half], share, visit); };
    is_remote ? parallel_waits(2, 2, std::ref(task)) : parallel_for(2, share.threads, std::ref(task));
}

void Pipeline::run(const Request& request, const Source& source, Budget share) {
    require(!request.piece.layout->objects, "this array has many sources");
    Turn turn(shared_.team);
    for_each_piece(request, share, false, [&](const Request& piece, Budget own) {
        Located located(piece, own.cache_bytes > 0, own.threads, shared_.sink.needs == Sink::bytes ? source : Source{});
        shared_.sink.take(located.read({0, located.plan.chunks(), 0}, source), nullptr, own);
    });
}

void Pipeline::run(const Request& request, Budget share) {
    const Layout& layout = *request.piece.layout;
    if (auto opened = layout.objects || layout.fetcher ? nullptr : layout.snapshot->descriptor()) {
        Source file{opened->number, nullptr, layout.snapshot->size()};
        auto run_on = [&](const Source& source) { run(request, source, share); };
        if (!layout.map || !seems_cached(file) || !layout.map->use(std::ref(run_on))) run_on(file);
        return;
    }
    std::optional<Turn> turn;
    if (!waits(layout)) turn.emplace(shared_.team);
    for_each_piece(request, share, !turn, [&](const Request& piece, Budget own) {
        Located located(piece, own.cache_bytes > 0, 1);
        if (!layout.objects) return fetch_runs(located, {{0, located.plan.chunks(), 0}}, shared_, own);
        std::vector<Run> local, fetched;
        for (const Run& run : located.runs) {
            if (run.object >= 0) {
                (layout.objects->is_local(run.object) ? local : fetched).push_back(run);
            } else {
                Turn filling(shared_.team);
                shared_.sink.take(located.read(run, {}), nullptr, own);
            }
        }
        if (!local.empty()) run_files(located, local, own);
        if (!fetched.empty()) fetch_runs(located, fetched, shared_, own);
    });
}

void Pipeline::run_files(Located& located, const std::vector<Run>& runs, Budget share) {
    const Layout& layout = located.plan.layout;
    const Objects& objects = *layout.objects;
    // What a file decodes to also depends on the version of the array's description.
    uint64_t owner = layout.token.owner;
    for (int64_t part : layout.token.stamp) owner = (owner ^ part) * 0x9E3779B97F4A7C15, owner ^= owner >> 32;
    std::vector<int64_t> hinted(share.threads);
    auto run_one = [&](int64_t index, int seat, Budget own) {
        const Run& run = runs[index];
        located.naming(run, [&] {
            ObjectFile file(objects.file(run.object));
            Location* locations = &located.locations[run.first];
            if (locations->bytes == whole_object && index + 1 < int64_t(runs.size()) && file.source.size > 0 &&
                file.source.is_cold(0))
                hint_files(objects, runs, index, hinted[seat]);
            Token token{file.stamp, int64_t(owner >> 1)};
            bool keeps = has_settled(file.stamp);
            auto table = file.table(objects, keeps ? &token : nullptr);
            objects.resolve(locations, run.stop - run.first, file.source.size, table ? table->data() : nullptr);
            Read read = located.read(run, file.source);
            read.token = token, read.keeps_starts = keeps, read.use_cache &= keeps;
            shared_.sink.take(read, nullptr, own);
            file.expect_unchanged();
        });
    };
    Turn turn(shared_.team);
    run_parts(layout, runs.size(), double(located.plan.chunks()), located.plan.elements(), share, std::ref(run_one));
}

std::vector<Fault> Pipeline::run_each(int64_t count, const std::function<const Layout&(int64_t)>& layout_of,
                                      const std::function<void(int64_t, Budget)>& run_one) {
    std::vector<int64_t> local, near, far;
    double worker_bytes = 0;
    for (int64_t item = 0; item < count; ++item) {
        const Layout& layout = layout_of(item);
        (!layout.fetcher ? local : waits(layout) ? far : near).push_back(item);
        worker_bytes = std::max(worker_bytes, bytes_per_worker(layout, layout.chunk_bytes));
    }
    std::vector<Fault> faults;
    std::mutex mutex;
    auto attempt = [&](int64_t item, Budget share) {
        auto note = [&] {
            std::lock_guard lock(mutex);
            faults.push_back({item, std::current_exception()});
        };
        try {
            run_one(item, share);
        } catch (const Failure&) {
            note();
        } catch (const std::system_error&) {
            note();
        } catch (const Stopped&) {
            throw;
        } catch (const std::exception&) {
            note();
            throw Stopped();
        }
    };
    try {
        if (!local.empty()) {
            int most = int(std::min<int64_t>(budget.threads, local.size()));
            int workers = int(std::clamp<double>(double(budget.memory_bytes) / worker_bytes, 1, most));
            Budget share{budget.threads, budget.memory_bytes / workers, budget.cache_bytes};
            auto task = [&](int64_t turn, int) { attempt(local[turn], share); };
            Turn turn(shared_.team);
            parallel_for(local.size(), workers, std::ref(task));
        }
        for (int64_t item : near) attempt(item, budget), checkpoint();  // a file object may belong to this thread
        Budget share = budget;
        shared_.claims.are_needed = far.size() > 1;
        share.memory_bytes /= std::clamp<int64_t>(far.size(), 1, requests_in_flight);
        auto task = [&](int64_t turn, int) { attempt(far[turn], share); };
        parallel_waits(far.size(), requests_in_flight, std::ref(task));
    } catch (const Stopped&) {
        if (faults.empty()) throw;
    }
    std::sort(faults.begin(), faults.end(), [](const Fault& a, const Fault& b) { return a.item < b.item; });
    return faults;
}

}  // namespace slabwise
