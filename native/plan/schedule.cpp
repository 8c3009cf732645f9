#include "plan/schedule.h"

#include <algorithm>
#include <cmath>

#include "plan/hints.h"

namespace slabwise {
namespace {

// Rough costs in nanoseconds. They decide only how work is shared out.
constexpr double per_chunk_ns = 300, per_copied_byte_ns = 0.15, per_decoded_byte_ns = 0.7, per_system_call_ns = 1000;
constexpr double per_mapped_byte_ns = 0.06;  // 0.12 where the system caches the file in small pages, 0.005 in huge ones
constexpr double worth_a_thread_ns = 60e3, worth_hinting_ns = 20e3, longest_task_ns = 1e6;

// Workspaces between tasks. Lending them, instead of tying them to threads, lets a read free what it grew.
class Workspaces {
public:
    Workspaces* after_fork() { return new Workspaces; }

    class Loan {
    public:
        Loan() : home_(PerProcess<Workspaces>::get()) {
            std::lock_guard lock(home_.mutex_);
            if (home_.idle_.empty()) home_.idle_.emplace_back();
            held_.splice(held_.end(), home_.idle_, home_.idle_.begin());
        }
        ~Loan() {
            std::lock_guard lock(home_.mutex_);
            home_.idle_.splice(home_.idle_.begin(), held_);
        }
        Workspace& get() { return held_.front(); }

    private:
        Workspaces& home_;
        std::list<Workspace> held_;
    };

    void trim() {
        std::lock_guard lock(mutex_);
        for (Workspace& workspace : idle_) workspace.trim();
    }

private:
    std::mutex mutex_;
    std::list<Workspace> idle_;
};

bool reads_in_part(const Read& read) {
    const auto& filters = read.plan.layout.filters;
    return filters.empty() || (filters.size() == 1 && filters[0].has_blocks() && read.decodes_single_blocks());
}

double bytes_per_worker(const Read& read) {
    const Layout& layout = read.plan.layout;
    double views = 2.0 * std::max(view_bytes, layout.item_bytes);
    if (layout.filters.empty()) return views;
    int64_t stored = 0;
    for (int64_t chunk = 0; chunk < read.plan.chunks(); ++chunk) stored = std::max(stored, read.locations[chunk].bytes);
    int stages = 0;
    for (const Filter& filter : layout.filters)
        stages += !filter.is_checksum() && (stages || filter.codec != Codec::shuffle);
    return views + double(stored) + double(layout.chunk_bytes) * (stages > 1 ? 3 : 1);
}

// The stretch of the file that mapping would have to cover, if the read takes `span` bytes from each chunk.
double bytes_to_map(const Read& read, double span) {
    constexpr int64_t jump = Mapping::window_bytes / 8;  // what a new map costs
    double total = span + jump;
    for (int64_t chunk = 1; chunk < read.plan.chunks(); ++chunk) {
        double distance = double(read.locations[chunk].address) - double(read.locations[chunk - 1].address);
        total += distance > 0 ? std::min(distance, span + jump) : span + jump;
    }
    return total;
}

struct Estimate {
    double ns;
    bool map;
};

Estimate estimate(const Read& read) {
    const Plan& plan = read.plan;
    const Layout& layout = plan.layout;
    double chunks = double(plan.chunks());
    double work = chunks * per_chunk_ns + plan.elements() * layout.item_bytes * per_copied_byte_ns;
    if (!reads_in_part(read)) return {work + chunks * layout.chunk_bytes * per_decoded_byte_ns, false};

    Box box;  // a middle chunk stands for all
    plan.describe(plan.chunks() / 2, box);
    bool filtered = !layout.filters.empty();
    double byte_ns = filtered ? per_decoded_byte_ns : per_copied_byte_ns;
    double least_ns = filtered ? 8192 * per_decoded_byte_ns : per_system_call_ns;
    double span = double(layout.item_bytes), fetch_ns = least_ns + span * byte_ns;
    for (int level = box.rank - 1; level >= 0; --level) {
        const Loop& loop = box.loops[level];
        span += double(loop.from(loop.count - 1));
        fetch_ns = std::min(least_ns + span * byte_ns, loop.count * fetch_ns);
    }
    if (filtered) return {work + chunks * (fetch_ns + layout.chunk_bytes * 0.01), false};  // blocks must be found

    // A system call copies a long run straight into the result, which a map cannot beat.
    const Loop& line = box.loops[box.rank - 1];
    bool long_runs =
        read.transfer.is_copy() && line.is_run(layout.item_bytes) && line.count * layout.item_bytes >= 2048;
    double mapped_ns = bytes_to_map(read, span) * per_mapped_byte_ns;
    bool map = !long_runs && mapped_ns < chunks * fetch_ns && Mapping::suits(read.source);
    return {work + (map ? mapped_ns : chunks * fetch_ns), map};
}

}  // namespace

TrimAtExit::~TrimAtExit() { PerProcess<Workspaces>::get().trim(); }

void run_read(const Read& read, Budget budget) {
    const Layout& layout = read.plan.layout;
    int64_t chunks = read.plan.chunks();
    const Estimate cost = estimate(read);
    double work_ns = cost.ns;
    double worker_bytes = bytes_per_worker(read) + (cost.map ? Mapping::window_bytes : 0);
    double affordable = std::min(work_ns / worth_a_thread_ns, budget.memory_bytes / worker_bytes);
    if (layout.decodes_serially) affordable = 1;
    int workers = int(std::clamp<double>(affordable, 1, std::max(budget.threads, 1)));
    auto wanted = int64_t(std::clamp(work_ns / longest_task_ns, workers > 1 ? 8.0 * workers : 1.0, 1e9));

    // Each part of a chunk of blocks has to find its first block, so those are split only to occupy every thread.
    int64_t parts = layout.filters.empty() ? wanted / chunks : reads_in_part(read) ? workers / chunks : 1;
    parts = std::max<int64_t>(parts, 1);
    Tasks tasks{chunks, parts > 1 ? 1 : std::max<int64_t>(chunks / wanted, 1), parts};

    std::optional<Mapping::Guard> guard;
    if (cost.map) guard.emplace();
    std::vector<std::optional<Mapping>> mappings(cost.map ? workers : 0);
    for (auto& mapping : mappings) mapping.emplace(read.source);
    std::optional<Hints> hints;  // a map reads around each fault by itself
    if (!cost.map && work_ns >= worth_hinting_ns && read.source.descriptor >= 0 && !reads_long_runs(read, workers))
        hints.emplace(read, tasks);
    auto task = [&](int64_t index, int seat) {
        Workspaces::Loan workspace;
        ChunkReader reader(read, workspace.get(), cost.map ? &*mappings[seat] : nullptr);
        if (hints) hints->before(index, reader);
        reader.run(tasks[index]);
    };
    parallel_for(tasks.count(), workers, std::ref(task));
}

void measure_read(const Read& read, Tally& total) {
    Workspaces::Loan workspace;
    ChunkReader reader(read, workspace.get());
    for (int64_t chunk = 0; chunk < read.plan.chunks(); ++chunk) {
        checkpoint();
        Tally cost = reader.measure(chunk);
        total.bytes_read += cost.bytes_read, total.bytes_decoded += cost.bytes_decoded;
    }
}

std::vector<std::shared_ptr<DecodedChunk>> list_read(const Read& read, Stretches& stretches) {
    Workspaces::Loan workspace;
    ChunkReader reader(read, workspace.get());
    std::vector<std::shared_ptr<DecodedChunk>> cached(read.plan.chunks());
    for (int64_t chunk = 0; chunk < read.plan.chunks(); ++chunk) cached[chunk] = reader.list(chunk, stretches);
    return cached;
}

}  // namespace slabwise
