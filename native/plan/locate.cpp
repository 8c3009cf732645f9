#include "plan/locate.h"

#include <algorithm>
#include <numeric>

#include "base/threads.h"
#include "plan/hints.h"

namespace slabwise {
namespace {

constexpr int64_t most_kept_keys = 4096, keys_per_node = 64, nodes_per_task = 64;

// Each share of the keys has a search of its own from the root.
void search(const ChunkIndex& index, const std::vector<int64_t>& keys, Location* found, int threads,
            const Source& to_read) {
    int64_t count = keys.size(), nodes = std::clamp<int64_t>((keys.back() - keys[0]) / keys_per_node, 1, count);
    int64_t share = threads > 1 ? ceil_div(count, ceil_div(nodes, nodes_per_task)) : count;
    auto task = [&](int64_t turn, int) {
        int64_t first = turn * share, own = std::min(share, count - first);
        sweep_if_dense(to_read, index, keys.data() + first, own);
        index.locate(keys.data() + first, own, found + first, count <= most_kept_keys);
    };
    parallel_for(ceil_div(count, share), threads, std::ref(task));
}

int64_t object_of(const Location& location) { return location.address < 0 ? -1 : location.object; }

}  // namespace

Located::Located(const Request& request, bool use_cache, int threads, const Source& to_read)
    : plan(request.piece, request.transfer.to_bytes),
      numbers(plan.chunks()),
      locations(plan.chunks(), unwritten),
      request_(request),
      use_cache_(use_cache) {
    std::iota(numbers.begin(), numbers.end(), 0);
    std::vector<int64_t> keys = plan.keys();
    if (!std::is_sorted(keys.begin(), keys.end())) {  // points on axes that are not neighbours
        std::sort(numbers.begin(), numbers.end(), [&](int32_t a, int32_t b) { return keys[a] < keys[b]; });
        std::sort(keys.begin(), keys.end());
    }
    search(*plan.layout.index, keys, locations.data(), threads, to_read);
    if (!plan.layout.objects) return;
    auto rank = [](const Location& at) { return std::pair(object_of(at), at.bytes < 0); };
    sort({0, plan.chunks(), 0}, rank);
    for (int64_t chunk = 0; chunk < plan.chunks(); runs.back().stop = ++chunk)
        if (!chunk || rank(locations[chunk]) != rank(locations[chunk - 1]))
            runs.push_back({chunk, chunk, object_of(locations[chunk])});
}

template <class Rank>
void Located::sort(const Run& run, Rank rank) {
    auto first = locations.begin() + run.first, stop = locations.begin() + run.stop;
    if (std::is_sorted(first, stop, [&](auto& a, auto& b) { return rank(a) < rank(b); })) return;
    std::vector<std::pair<Location, int32_t>> both;
    for (int64_t at = run.first; at < run.stop; ++at) both.emplace_back(locations[at], numbers[at]);
    std::stable_sort(both.begin(), both.end(), [&](auto& a, auto& b) { return rank(a.first) < rank(b.first); });
    for (int64_t at = run.first; at < run.stop; ++at) std::tie(locations[at], numbers[at]) = both[at - run.first];
}

void Located::sort_by_address(const Run& run) {
    sort(run, [](const Location& at) { return at.address; });
}

Read Located::read(const Run& run, const Source& source) const {
    int64_t unit = plan.layout.swapped_unit;
    Transfer transfer = unit ? request_.transfer.from_swapped(unit) : request_.transfer;
    return {plan,     run.stop - run.first, &numbers[run.first], &locations[run.first], source,
            transfer, request_.out,         use_cache_,          plan.layout.token, request_.destination};
}

}  // namespace slabwise
