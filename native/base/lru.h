#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/system.h"

namespace slabwise {

// Names something in one version of one object: an array by its address, or a kind of structure by a negative number.
struct Token {
    Stamp stamp;
    int64_t owner;

    bool operator==(const Token& other) const { return owner == other.owner && stamp == other.stamp; }
};

// The most recently used values, up to a total weight in bytes. A value stays valid while someone holds it.
//
// Keys are spread over shards with a lock each, so that threads seldom meet. The shards share the capacity, and the
// oldest value of all goes first. Age is counted in puts, so that a hit writes nothing outside its shard.
template <class Value, int64_t initial_capacity>
class Lru {
public:
    using Held = std::shared_ptr<Value>;

    Lru* after_fork() {
        auto* empty = new Lru;
        empty->capacity_ = capacity();
        return empty;
    }

    Held find(const Token& token, int64_t number) {
        Key key{token, number};
        Shard& shard = shard_of(key);
        std::lock_guard lock(shard.mutex);
        auto found = shard.index.find(key);
        if (found == shard.index.end()) return nullptr;
        auto entry = found->second;
        if (int64_t now = clock_; entry->used != now) {
            entry->used = now;
            shard.order.splice(shard.order.begin(), shard.order, entry);
            shard.note_oldest();
        }
        return entry->value;
    }

    // Returns the value now under that key, which without `replace` may be an earlier one.
    Held put(const Token& token, int64_t number, Held value, int64_t bytes, bool replace = true) {
        int64_t most = capacity_;
        if (bytes > most || !most) return value;
        int64_t weight = std::min(bytes + overhead_bytes, most);
        Key key{token, number};
        Shard& shard = shard_of(key);
        {
            Order dropped;  // freed after the lock is released
            std::lock_guard lock(shard.mutex);
            if (auto old = shard.index.find(key); old != shard.index.end()) {
                if (!replace) return old->second->value;
                drop(shard, old->second, dropped);
            }
            Order added{{key, value, weight, clock_.fetch_add(2) + 1}};  // after the earlier hits, before the later
            shard.index.emplace(key, added.begin());
            shard.order.splice(shard.order.begin(), added);
            shard.note_oldest();
            weight_ += weight;
        }
        shrink();
        return value;
    }

    void resize(int64_t capacity) {
        capacity_ = capacity;
        shrink();
    }

    // Whoever adds weight or takes capacity calls this afterwards, so the bound holds once all have returned.
    void shrink(int64_t most = INT64_MAX) {
        auto is_over = [&] { return weight_ > std::min<int64_t>(capacity_, most); };
        while (is_over()) {
            Shard* stalest = shards_;
            int64_t used = never;
            for (Shard& shard : shards_)
                if (int64_t oldest = shard.oldest; oldest < used) used = oldest, stalest = &shard;
            if (used == never) return;
            Order dropped;
            std::lock_guard lock(stalest->mutex);
            if (stalest->oldest == used && is_over())  // or another thread came first
                drop(*stalest, std::prev(stalest->order.end()), dropped);
        }
    }

    int64_t capacity() const { return capacity_; }
    int64_t weight() const { return weight_; }

private:
    static constexpr int64_t overhead_bytes = 384;  // of the containers, for each value
    static constexpr int64_t never = INT64_MAX;
    static constexpr int shard_bits = 5;
    using Key = std::pair<Token, int64_t>;
    struct Hash {
        size_t operator()(const Key& key) const {
            uint64_t hash = key.first.owner;
            for (int64_t part : key.first.stamp) hash = (hash ^ part) * 0x9E3779B97F4A7C15;
            return hash + uint64_t(key.second);
        }
    };
    struct Entry {
        Key key;
        Held value;
        int64_t weight;
        int64_t used;  // the clock's value at its last use
    };
    using Order = std::list<Entry>;

    struct alignas(128) Shard {
        void note_oldest() { oldest.store(order.empty() ? never : order.back().used, std::memory_order_release); }

        std::mutex mutex;
        Order order;  // the newest first
        std::unordered_map<Key, typename Order::iterator, Hash> index;
        std::atomic<int64_t> oldest{never};  // may be read without the lock
    };

    Shard& shard_of(const Key& key) { return shards_[uint64_t(Hash()(key)) * 0x9E3779B97F4A7C15 >> (64 - shard_bits)]; }

    void drop(Shard& shard, typename Order::iterator entry, Order& dropped) {
        weight_ -= entry->weight;
        shard.index.erase(entry->key);
        dropped.splice(dropped.end(), shard.order, entry);
        shard.note_oldest();
    }

    Shard shards_[1 << shard_bits];
    std::atomic<int64_t> capacity_{initial_capacity}, weight_{0}, clock_{0};
};

}  // namespace slabwise
