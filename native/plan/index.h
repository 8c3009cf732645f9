// The way from a chunk to its stored bytes. A chunk's key is its place in the grid, counted in storage order.
#pragma once

#include <cstdint>
#include <vector>

#include "base/failure.h"

namespace slabwise {

struct Location {
    int64_t address;  // negative for a chunk that was never written
    int64_t bytes, skipped_filters;
    int64_t object = 0;  // counts only for an array that has Objects
};

constexpr Location unwritten{-1, 0, 0};

// In place of the bytes, where only the object itself can tell: the chunk is all of it, or its table has the chunk's
// location, in the entry that the address counts.
constexpr int64_t whole_object = -1, in_table = -2;

class ChunkIndex {
public:
    virtual ~ChunkIndex() = default;

    // The keys ascend, and `found` starts as unwritten. With `keep`, the read is small, and others like it are likely
    // to need the same nodes. Any number of threads may call it at once.
    virtual void locate(const int64_t* keys, int64_t count, Location* found, bool keep) const = 0;
};

// Chunks whose addresses follow from their places. Without steps, all have the same.
class RegularIndex final : public ChunkIndex {
public:
    explicit RegularIndex(Location first, std::vector<int64_t> key_steps = {}, std::vector<int64_t> byte_steps = {})
        : first_(first), key_steps_(std::move(key_steps)), byte_steps_(std::move(byte_steps)) {}

    void locate(const int64_t* keys, int64_t count, Location* found, bool) const override {
        for (int64_t i = 0; i < count; ++i) {
            found[i] = first_;
            for (int64_t axis = 0, key = keys[i]; axis < int64_t(key_steps_.size()); key %= key_steps_[axis++])
                found[i].address += key / key_steps_[axis] * byte_steps_[axis];
        }
    }

private:
    Location first_;
    std::vector<int64_t> key_steps_, byte_steps_;
};

// Chunks whose locations are listed in the order of their keys.
class ListedIndex final : public ChunkIndex {
public:
    explicit ListedIndex(std::vector<Location> locations) : locations_(std::move(locations)) {}

    void locate(const int64_t* keys, int64_t count, Location* found, bool) const override {
        require(!count || keys[count - 1] < int64_t(locations_.size()), "a chunk is not listed");
        for (int64_t i = 0; i < count; ++i) found[i] = locations_[keys[i]];
    }

private:
    std::vector<Location> locations_;
};

}  // namespace slabwise
