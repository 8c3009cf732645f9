// An HDF5 file: its superblock (II.A), and the bytes of its other structures.
#pragma once

#include <memory>

#include "base/per_process.h"
#include "base/threads.h"
#include "hdf5/cursor.h"
#include "store/snapshot.h"

namespace slabwise::hdf5 {

constexpr int64_t checksum_bytes = 4;

// A writer's flag in a superblock before version 3. Old libraries never cleared it, and libhdf5 ignores it.
constexpr int doubtful_mark = 256;

struct Superblock {
    int64_t address;   // `undefined` if there is none
    int writer_flags;  // which a writer clears on closing: 1, 5 in SWMR mode, or `doubtful_mark`
};

// The superblock follows the user block, whose size is zero or a power of two from 512 on.
Superblock find_superblock(const Snapshot& snapshot);

// The kinds of thing that the process remembers of a file, by their addresses.
enum class Kept : int64_t { page = -1, sealed = -2, heap_block = -3, collection = -4 };
using Structures = Lru<const void, 32 << 20>;

// It never changes, so any number of threads may share it.
class File {
public:
    // A file that its writer has not closed need not have the size that its superblock gives.
    // One of thousands that is opened for a single array had better not keep its pages.
    File(std::shared_ptr<const Snapshot> snapshot, int64_t superblock, bool is_unfinished, bool keeps_pages = true);

    int64_t size() const { return snapshot->size_now(); }
    Cursor cursor(std::string_view bytes, const char* structure) const { return {bytes, widths, structure}; }

    // Small structures lie close together, so these come through a cache of pages.
    std::string read(int64_t address, int64_t bytes, const char* structure) const;
    std::string read_up_to(int64_t address, int64_t bytes, const char* structure) const;  // or to the file's end
    std::string read_once(int64_t address, int64_t bytes, const char* structure) const;   // past that cache

    // A node that starts with `signature` and ends with its checksum, both verified.
    std::shared_ptr<const std::string> sealed(int64_t address, int64_t bytes, std::string_view signature,
                                              const char* structure, bool keep = true) const;

    // `make` gives a value, and `weigh` the bytes that it holds. Each owner has one type of value.
    template <class T, class Make, class Weigh>
    std::shared_ptr<const T> remember(int64_t owner, int64_t address, Make make, Weigh weigh, bool keep = true) const {
        Structures& structures = PerProcess<Structures>::get();
        Token token{snapshot->stamp, owner};
        if (auto known = structures.find(token, address)) return std::static_pointer_cast<const T>(known);
        auto made = std::make_shared<const T>(make());
        if (keep) structures.put(token, address, made, weigh(*made));
        return made;
    }

    // Visits each item, after announcing the ranges of many. A server then sends those in one round trip, and a disk
    // works on them together.
    template <class Items, class RangeOf, class Visit>
    void read_each(const Items& items, RangeOf range_of, Visit visit) const {
        constexpr size_t batch = 512;
        for (size_t first = 0; first < items.size(); first += batch) {
            size_t stop = std::min(items.size(), first + batch);
            Ranges ranges;
            for (size_t i = first; i < stop && items.size() > 1; ++i) ranges.push_back(range_of(items[i]));
            if (!ranges.empty()) snapshot->expect(ranges);
            for (size_t i = first; i < stop; ++i) visit(items[i]);
        }
    }

    const std::shared_ptr<const Snapshot> snapshot;
    const bool keeps_pages;
    Widths widths;
    int64_t root, extension = undefined;  // the addresses of two object headers
};

// While it lives, this thread's small reads of files that keep no pages share a few larger ones. It is for one file.
class Skimming {
public:
    Skimming() : outer_(std::exchange(current_, this)) {}
    Skimming(const Skimming&) = delete;
    ~Skimming() { current_ = outer_; }

private:
    friend class File;
    static constexpr int64_t window_bytes = 8192;

    struct Window {
        const Snapshot* snapshot = nullptr;
        int64_t start = 0, bytes = 0;
        char data[window_bytes];
    };

    static thread_local Skimming* current_;
    Skimming* outer_;
    Window windows_[3];
    int turn_ = 0;
};

// Throws unless the bytes start with `signature`.
void check_signature(std::string_view node, std::string_view signature, int64_t address, const char* structure);

// Throws unless the bytes end with the checksum of the others.
void check_sum(std::string_view node, int64_t address, const char* structure);

}  // namespace slabwise::hdf5
