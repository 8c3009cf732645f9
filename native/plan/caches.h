// What the process remembers between reads. Every key holds a Token, so a changed file finds nothing.
#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/bytes.h"
#include "base/lru.h"
#include "base/per_process.h"
#include "plan/layout.h"

namespace slabwise {

struct DecodedChunk {
    Scratch bytes;
    int64_t size = 0;
    int64_t shuffled_by = 1;  // a byte shuffle is undone only for the elements that a read takes

    // A chunk of blocks is filled in as reads need them. The mutex guards `present` and `bytes`.
    int64_t block_bytes = 0;
    std::vector<bool> present;
    std::mutex mutex;
};

inline auto& decoded_chunks() { return PerProcess<Lru<DecodedChunk, 256 << 20>>::get(); }

// Decides which decoded chunks the cache keeps. Fresh memory can cost half as much as decoding, and many programs want
// each chunk once. So keeping a chunk is paid from a credit, which grows whenever one is wanted again.
class Admission {
public:
    // For a chunk that is not in the cache.
    bool admits(const Token& token, int64_t key, int64_t bytes) {
        uint64_t mark = token.owner;
        for (int64_t part : token.stamp) mark = (mark ^ part) * 0x9E3779B97F4A7C15, mark ^= mark >> 32;
        mark += key;
        if (missed_[mark % std::size(missed_)].exchange(mark) == mark) reward(bytes);
        if (credit_ < bytes) return bytes <= most_free_bytes && is_one_free_.exchange(false);
        return credit_ -= bytes, true;
    }

    // For a chunk that was wanted again. Threads may lose each other's changes, which does no harm.
    void reward(int64_t bytes) {
        int64_t credit = credit_, most = decoded_chunks().capacity();
        if (credit < most) credit_ = credit + std::min(bytes, (most - credit + 7) / 8) * 8;
    }

    // One small chunk costs little, so each call from Python may keep one without credit.
    void begin_call() { is_one_free_ = true; }

    void reset() {
        credit_ = 0, is_one_free_ = false;
        for (auto& mark : missed_) mark = 0;
    }

private:
    static constexpr int64_t most_free_bytes = 512 << 10;
    std::atomic<bool> is_one_free_{false};
    std::atomic<int64_t> credit_{0};
    std::atomic<uint64_t> missed_[4096] = {};  // recent misses, by their hashes
};

inline Admission admission;

struct BlockStarts {
    int64_t block_bytes;
    std::vector<int64_t> starts;  // as in Frame
};

// By chunk key.
inline auto& block_starts() { return PerProcess<Lru<const BlockStarts, 8 << 20>>::get(); }

}  // namespace slabwise
