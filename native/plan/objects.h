// The objects that hold an array's chunks, where those are not all in one file. A Location names its object by number.
#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "plan/layout.h"

namespace slabwise {

class Objects {
public:
    struct File {
        std::string path;
        int64_t size = -1, modified_ns = -1;  // what it must have, where that is known
    };

    virtual ~Objects() = default;
    virtual bool is_local(int64_t object) const = 0;  // otherwise the layout's Fetcher gets it
    virtual File file(int64_t object) const = 0;

    // A shard's table has two 64-bit numbers for each chunk: its offset and size, or all ones if it is absent.
    int64_t table_bytes = 0;  // with a CRC-32C at its end if 16 does not divide it; 0 where there are no shards
    bool is_table_last = true;
    int64_t most_stored_bytes = 0;  // of a chunk
    bool may_be_absent = false;     // the chunks of an absent object then count as unwritten

    int64_t table_offset(int64_t size) const;  // in an object of that size
    void check_table(const uint8_t* table) const;

    // Fills in what only the object can tell. Its size is negative if it is absent.
    void resolve(Location* locations, int64_t count, int64_t size, const uint8_t* table) const;
};

// A grid of objects that are named by their places, as in Zarr. Each is one chunk, or a shard: a box of chunks.
// Objects, and the entries of a table, are counted in C order.
class GridObjects final : public Objects, public ChunkIndex {
public:
    // `chunks` lie along each axis of one object. `prefix` starts a local path, and is empty if the objects are
    // fetched.
    GridObjects(const Layout& layout, std::vector<int64_t> chunks, std::string prefix, std::string separator,
                int64_t table_bytes);

    bool is_local(int64_t) const override { return !prefix.empty(); }
    File file(int64_t object) const override;
    void locate(const int64_t* keys, int64_t count, Location* found, bool) const override;

    std::string prefix;

private:
    struct Axis {
        int64_t key_step, chunks, object_step, entry_step;
    };
    std::vector<Axis> axes_;  // in storage order
    std::vector<int64_t> steps_;
    std::string separator_;
};

// Objects that are listed one by one, as in a reference set. More may be added while others are read.
class ListedObjects final : public Objects {
public:
    int64_t add(File file);  // its path is empty if it is fetched

    bool is_local(int64_t object) const override { return !at(object).path.empty(); }
    File file(int64_t object) const override { return at(object); }

private:
    const File& at(int64_t object) const;

    mutable std::mutex mutex_;
    std::deque<File> files_;
};

// One version of a local object. Its source has a negative size if it is absent.
class ObjectFile {
public:
    explicit ObjectFile(const Objects::File& file);

    void expect_unchanged() const;

    // The shard's table, or null for an object without one. With a token, it is cached under that.
    std::shared_ptr<const Scratch> table(const Objects& objects, const Token* token) const;

    Stamp stamp = {};
    Source source{-1, nullptr, -1};

private:
    std::optional<Descriptor> descriptor_;
};

}  // namespace slabwise
