#include "plan/hints.h"

#include "base/threads.h"

namespace slabwise {
namespace {

constexpr int64_t most_tasks_ahead = 16, most_kib_ahead = 8 << 10;
constexpr int64_t gap_bytes = 16 << 10;
constexpr int64_t long_run_bytes = 2 << 20;  // the system's own read-ahead is better there, since it takes large pages

}  // namespace

void Hints::before(int64_t task, ChunkReader& reader) {
    int64_t stop = std::min(tasks_.count(), task + most_tasks_ahead);
    for (int64_t kib = 0; task < stop && kib < most_kib_ahead; kib += given_[task++])
        if (int32_t unseen = 0; given_[task].compare_exchange_strong(unseen, 1))
            given_[task] += int32_t(std::min(give(task, reader) >> 10, most_kib_ahead));
}

int64_t Hints::give(int64_t task, ChunkReader& reader) const {
    Task all = tasks_[task], last = all;
    last.first = last.stop - 1;
    Stretches needed{gap_bytes, INT32_MAX};
    auto& ends = needed.ends;
    auto is_long = [&](size_t at) {
        return read_.plan.layout.filters.empty() && ends[at + 1] - ends[at] >= long_run_bytes;
    };

    reader.foresee(last, needed);
    if (ends.empty() || is_long(ends.size() - 2)) return 0;
    if (!read_.source.is_cold((ends[ends.size() - 2] + ends.back()) / 2)) return 0;
    ends.clear();
    reader.foresee(all, needed);
    if (tasks_.count() == 1 && ends.size() == 2) return 0;
    int64_t total = 0;
    for (size_t at = 0; at < ends.size(); at += 2) {
        total += ends[at + 1] - ends[at];
        if (!is_long(at)) read_.source.hint(ends[at], ends[at + 1] - ends[at]);
    }
    return total;
}

bool reads_long_runs(const Read& read, int workers) {
    const auto& filters = read.plan.layout.filters;
    if (filters.empty()) return false;  // `give` finds those, since it knows which bytes of a chunk are read
    Box box;
    read.describe(read.chunks / 2, box);
    if (filters[0].has_blocks() && !box.whole) return false;
    int64_t runs = workers - 1, end = -1 - gap_bytes;
    double total = 0;
    for (int64_t chunk = 0; chunk < read.chunks; ++chunk) {
        const Location& at = read.locations[chunk];
        if (at.address < 0 || at.bytes < 0 || at.bytes > read.source.size - at.address) continue;
        runs += at.address < end || at.address - gap_bytes > end;
        total += double(at.bytes), end = at.address + at.bytes;
    }
    return total >= double(runs) * long_run_bytes;
}

void sweep_if_dense(const Source& source, const ChunkIndex& index, const int64_t* keys, int64_t count) {
    constexpr int64_t least_chunks = 1024;
    if (count < least_chunks || source.descriptor < 0) return;
    int64_t outer_keys[] = {keys[0], keys[count - 1]};
    Location ends[] = {unwritten, unwritten};
    index.locate(outer_keys, 2, ends, false);
    auto [first, last] = ends;
    for (const Location& end : ends)
        if (end.address < 0 || end.address >= source.size || end.bytes < 0 || end.bytes > gap_bytes) return;
    int64_t span = last.address - first.address, expected = count * (first.bytes + last.bytes) / 2;
    if (span <= 0 || span > expected / 2 * 3 || !source.is_cold(first.address + span / 2)) return;
    Scratch buffer;
    try {
        for (int64_t at = first.address; at < last.address; at += view_bytes) {
            checkpoint();
            int64_t bytes = std::min(view_bytes, last.address - at);
            source.read(at, bytes, buffer.reserve(view_bytes));
            total_bytes_hinted += bytes;
        }
    } catch (const Failure&) {  // the chunk's own read reports the error
    }
}

}  // namespace slabwise
