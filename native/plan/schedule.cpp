#include "plan/schedule.h"

#include <algorithm>
#include <cmath>

#include "plan/hints.h"
#include "plan/workspaces.h"

namespace slabwise {
namespace {

// Rough costs in nanoseconds. They decide only how work is shared out.
constexpr double per_chunk_ns = 300, per_copied_byte_ns = 0.15, per_decoded_byte_ns = 0.7, per_system_call_ns = 1000;
constexpr double per_mapped_byte_ns = 0.06;  // 0.12 where the system caches the file in small pages, 0.005 in huge ones
constexpr double worth_a_thread_ns = 60e3, worth_hinting_ns = 20e3, longest_task_ns = 1e6;

bool reads_in_part(const Read& read) {
    const auto& filters = read.plan.layout.filters;
    return filters.empty() || (filters.size() == 1 && filters[0].has_blocks() && read.decodes_single_blocks());
}

double bytes_per_worker(const Read& read) {
    int64_t stored = 0;
    if (!read.plan.layout.filters.empty())
        for (int64_t chunk = 0; chunk < read.chunks; ++chunk) stored = std::max(stored, read.locations[chunk].bytes);
    return bytes_per_worker(read.plan.layout, stored);
}

// The stretch of the file that mapping would have to cover, if the read takes `span` bytes from each chunk.
double bytes_to_map(const Read& read, double span) {
    constexpr int64_t jump = Mapping::window_bytes / 8;  // what a new map costs
    double total = span + jump;
    for (int64_t chunk = 1; chunk < read.chunks; ++chunk) {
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
    const Layout& layout = read.plan.layout;
    double chunks = double(read.chunks);
    double work = chunks * per_chunk_ns + read.elements() * layout.item_bytes * per_copied_byte_ns;
    if (!reads_in_part(read)) return {work + chunks * layout.chunk_bytes * per_decoded_byte_ns, false};

    Box box;  // a middle chunk stands for all
    read.describe(read.chunks / 2, box);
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

double bytes_per_worker(const Layout& layout, int64_t stored_bytes) {
    double views = 2.0 * std::max(view_bytes, layout.item_bytes);
    if (layout.filters.empty()) return views;
    int stages = 0;
    for (const Filter& filter : layout.filters)
        stages += !filter.is_checksum() && (stages || filter.codec != Codec::shuffle);
    return views + double(stored_bytes) + double(layout.chunk_bytes) * (stages > 1 ? 3 : 1);
}

void run_parts(const Layout& layout, int64_t count, double chunks, double elements, Budget budget,
               const std::function<void(int64_t, int, Budget)>& run_one) {
    double work_ns = double(count) * 4 * per_system_call_ns + chunks * per_chunk_ns +
                     elements * double(layout.item_bytes) * per_copied_byte_ns +
                     (layout.filters.empty() ? 0 : chunks * double(layout.chunk_bytes) * per_decoded_byte_ns);
    double affordable = std::min({double(count), work_ns / worth_a_thread_ns,
                                  double(budget.memory_bytes) / bytes_per_worker(layout, layout.chunk_bytes)});
    int workers = layout.decodes_serially ? 1 : int(std::clamp<double>(affordable, 1, budget.threads));
    budget.memory_bytes /= workers;
    auto task = [&](int64_t index, int seat) { run_one(index, seat, budget); };
    parallel_for(count, workers, std::ref(task));
}

void run_read(const Read& read, Budget budget) {
    run_read(read, budget, true, [](ChunkReader& reader, Workspace&, const Task& task) { reader.run(task); });
}

void run_read(const Read& read, Budget budget, bool splits_chunks, const TaskRunner& run_task) {
    const Layout& layout = read.plan.layout;
    int64_t chunks = read.chunks;
    const Estimate cost = estimate(read);
    double work_ns = cost.ns;
    double worker_bytes = bytes_per_worker(read) + (cost.map ? Mapping::window_bytes : 0);
    double affordable = std::min(work_ns / worth_a_thread_ns, budget.memory_bytes / worker_bytes);
    if (layout.decodes_serially) affordable = 1;
    int workers = int(std::clamp<double>(affordable, 1, std::max(budget.threads, 1)));
    // In a batch the other threads have reads of their own, and cutting a short one would only add system calls.
    const int at_hand = std::min(workers, threads_at_hand());
    const int sharing = work_ns < longest_task_ns ? at_hand : workers;
    auto wanted = int64_t(std::clamp(work_ns / longest_task_ns, sharing > 1 ? 8.0 * sharing : 1.0, 1e9));

    // Each part of a chunk of blocks has to find its first block, so those are split only to occupy every thread.
    int64_t parts = splits_chunks && reads_in_part(read) ? at_hand / chunks : 1;
    if (layout.filters.empty()) parts = wanted / chunks;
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
        Loan workspace;
        ChunkReader reader(read, workspace.get(), cost.map ? &*mappings[seat] : nullptr);
        if (hints) hints->before(index, reader);
        run_task(reader, workspace.get(), tasks[index]);
    };
    parallel_for(tasks.count(), workers, std::ref(task));
    if (read.use_cache) decoded_chunks().shrink(budget.cache_bytes);
}

}  // namespace slabwise
