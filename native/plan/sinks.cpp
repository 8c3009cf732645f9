#include "plan/sinks.h"

#include "plan/workspaces.h"

namespace slabwise {

void CostSink::take(const Read& read, const Ranges* requested, Budget) {
    const Layout& layout = read.plan.layout;
    Loan workspace;
    ChunkReader reader(read, workspace.get());
    for (int64_t chunk = 0; chunk < read.chunks; ++chunk) {
        checkpoint();
        Tally cost;
        if (!requested) cost = reader.measure(chunk);
        else if (read.locations[chunk].address >= 0 && !layout.filters.empty()) cost.bytes_decoded = layout.chunk_bytes;
        std::lock_guard lock(mutex_);
        total.bytes_read += cost.bytes_read, total.bytes_decoded += cost.bytes_decoded;
    }
    std::lock_guard lock(mutex_);
    for (auto [offset, count] : requested ? *requested : Ranges())
        total.bytes_read += count, ++request_count, furthest_byte = std::max(furthest_byte, offset + count);
}

void LocationSink::take(const Read& read, const Ranges*, Budget) {
    std::lock_guard lock(mutex_);
    Box box;
    for (int64_t chunk = 0; chunk < read.chunks; ++chunk)
        if (read.locations[chunk].address >= 0) found.emplace_back(read.describe(chunk, box), read.locations[chunk]);
}

}  // namespace slabwise
