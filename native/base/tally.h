// Counts of the work done, so that tests can show what a read did not do.
#pragma once

#include <atomic>
#include <cstdint>

namespace slabwise {

struct Tally {
    int64_t bytes_read = 0, bytes_decoded = 0;
};

inline std::atomic<int64_t> total_bytes_read{0}, total_bytes_decoded{0}, total_bytes_hinted{0};

inline void publish(Tally& tally) {
    total_bytes_read += tally.bytes_read;
    total_bytes_decoded += tally.bytes_decoded;
    tally = {};
}

}  // namespace slabwise
