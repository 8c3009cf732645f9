// The last stage of a read, which is all that differs between its kinds. A sink is handed chunks that lie in one
// source, with the means to get their stored bytes. Any number of threads may call it at once.
#pragma once

#include <mutex>

#include "plan/schedule.h"

namespace slabwise {

class Sink {
public:
    // Each includes those before it. What a sink does not need is not fetched.
    enum Needs { locations, requests, bytes };

    explicit Sink(Needs needs) : needs(needs) {}
    virtual ~Sink() = default;

    // `requested` is null for a source that the core reads itself.
    virtual void take(const Read& read, const Ranges* requested, Budget budget) = 0;

    const Needs needs;
};

// Decodes into each request's result, where its Transfer copies, casts or folds.
class MemorySink final : public Sink {
public:
    MemorySink() : Sink(bytes) {}
    void take(const Read& read, const Ranges*, Budget budget) override { run_read(read, budget); }
};

// Adds up what the read would cost with an empty cache.
class CostSink final : public Sink {
public:
    CostSink() : Sink(requests) {}
    void take(const Read& read, const Ranges* requested, Budget) override;

    Tally total;
    int64_t request_count = 0, furthest_byte = 0;

private:
    std::mutex mutex_;
};

// Lists the chunks that are written, in no order.
class LocationSink final : public Sink {
public:
    LocationSink() : Sink(locations) {}
    void take(const Read& read, const Ranges*, Budget) override;

    std::vector<std::pair<int64_t, Location>> found;  // with their keys

private:
    std::mutex mutex_;
};

}  // namespace slabwise
