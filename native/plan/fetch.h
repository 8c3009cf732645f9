// The stage that gets stored bytes through a Fetcher. Located chunks are packed into loads of a few requests. Many
// loads are under way at once, and each goes to the sink as soon as it has arrived.
#pragma once

#include <condition_variable>
#include <set>

#include "plan/locate.h"
#include "plan/sinks.h"

namespace slabwise {

// A budget of bytes that threads wait for. One thread may always exceed it, so that the read cannot stall.
class Allowance {
public:
    explicit Allowance(int64_t bytes) : bytes(bytes) {}

    class Share {
    public:
        Share(Allowance& whole, int64_t bytes);
        Share(const Share&) = delete;
        ~Share();

    private:
        Allowance& whole_;
        int64_t bytes_;
    };

    const int64_t bytes;

private:
    std::mutex mutex_;
    std::condition_variable freed_;
    int64_t taken_ = 0;
};

// The chunks that a batch is fetching for the cache. An item that needs one of them waits, and then finds it there.
class Claims {
public:
    class Claim {
    public:
        Claim(Claims& all, const Read& read);  // on all its chunks at once, so that no two wait for each other
        Claim(const Claim&) = delete;
        ~Claim();

    private:
        Claims& all_;
        std::vector<std::pair<const Layout*, int64_t>> chunks_;
    };

    bool are_needed = false;  // the batch has several remote items

private:
    std::mutex mutex_;
    std::condition_variable released_;
    std::set<std::pair<const Layout*, int64_t>> chunks_;
};

// What all the reads of one call share.
struct Shared {
    Sink& sink;
    Team& team;
    Allowance stored, decoding;
    Claims claims = {};
};

// Whether each of an array's objects is best fetched in one request, without asking for its size first.
bool is_fetched_whole(const Layout& layout);

void fetch_runs(Located& located, const std::vector<Run>& runs, Shared& shared, Budget budget);

}  // namespace slabwise
