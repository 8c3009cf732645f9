#include "store/fetcher.h"

namespace slabwise {

Ranges merge_ranges(Ranges ranges, int64_t max_gap_bytes) {
    std::sort(ranges.begin(), ranges.end());
    Ranges merged;
    for (auto [offset, bytes] : ranges) {
        if (bytes <= 0) continue;
        if (merged.empty() || offset - merged.back().first - merged.back().second > max_gap_bytes)
            merged.emplace_back(offset, bytes);
        else merged.back().second = std::max(merged.back().second, offset + bytes - merged.back().first);
    }
    return merged;
}

}  // namespace slabwise
