// The references of a kerchunk set by name, in five to ten bytes each.
//
// They lie in sorted pages, where each is stored as its difference from the one before. Names arrive in any order, so
// batches are sorted into runs, and the runs are merged at the end.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace slabwise::references {

constexpr int64_t embedded_source = 0, whole_source = -1;

struct Reference {
    int64_t source = 0, offset = 0, bytes = 0;  // the bytes may be `whole_source`
};

struct Limits {
    int64_t references, held_bytes, name_bytes, value_bytes;
};

// Numbers in names count by their value, so that an array's chunks sort in C order.
bool precedes(std::string_view one, std::string_view other);

using Pages = std::deque<std::string>;

class Cursor {
public:
    explicit Cursor(const Pages& pages) : pages_(&pages) {}

    bool next();
    bool seek(std::string_view wanted);  // to the first that does not precede it, which is quick if that is near
    size_t page() const { return page_; }

    std::string name;
    Reference reference;

private:
    const Pages* pages_;
    size_t page_ = 0, at_ = 0;
    bool has_one_ = false;
};

class Table {
public:
    explicit Table(const Limits& limits) : limits(limits) {}

    void add(std::string_view name, const Reference& reference);  // it replaces an earlier one of that name
    int64_t number_of(std::string_view source);
    Reference embed(std::string_view data);
    void finish();  // after which nothing may be added

    Cursor cursor() const;
    int64_t sources() const { return int64_t(source_ends_.size()); }
    std::string_view source(int64_t number) const;

    const Limits limits;
    std::deque<char> embedded;
    std::vector<std::string> documents;  // the names that end in no digit, as a chunk's does

private:
    struct Run {
        Pages pages;
        std::string last_name;
        Reference last;

        int64_t append(std::string_view name, const Reference& reference);  // gives the bytes that it allocated
    };

    struct Waiting {
        uint32_t start, length;
        Reference reference;
    };

    void hold(int64_t bytes);
    void flush();
    uint32_t& slot_of(std::string_view source);

    std::deque<Run> runs_{1};  // a vector would copy them as it grows
    std::vector<Waiting> waiting_;
    std::string waiting_names_, source_names_;
    std::vector<size_t> source_ends_{0};
    std::vector<uint32_t> slots_;  // an open hash table of the sources' numbers
    int64_t count_ = 0, held_bytes_ = 0, last_source_ = 0;
    bool is_finished_ = false;
};

}  // namespace slabwise::references
