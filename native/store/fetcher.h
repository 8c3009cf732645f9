// The way to bytes that are in no local file: behind a URL, in an archive, or in a Python object.
#pragma once

#include "store/snapshot.h"

namespace slabwise {

// What is usual for a cloud machine beside its object store: a round trip of 30 ms, and a link of 500 MB/s.
constexpr int requests_in_flight = 64;
constexpr int64_t request_bytes = 2 << 20;    // about what one connection carries in a round trip
constexpr int64_t least_gap_bytes = 8 << 10;  // the core reads through gaps of up to 3 KiB, so those must be there
constexpr int64_t widest_gap_bytes = 15'000'000 / requests_in_flight;  // a further request's share of a round trip

// Sorts ranges, and joins those that overlap or whose gap is cheaper to read than to skip.
Ranges merge_ranges(Ranges ranges, int64_t max_gap_bytes);

class Fetcher {
public:
    using Version = const void*;  // of an object. It is valid while the Delivery that named it lives

    struct Wanted {
        int64_t object, start, stop;  // a negative start counts from the end, and `stop` is then 0
        Version version;              // null for the current one
    };
    struct Arrived {
        const uint8_t* bytes;
        int64_t count;  // less than wanted only at the object's end
        int64_t size;   // of the whole object; negative if it is absent
        Version version;
    };
    struct Delivery {
        virtual ~Delivery() = default;
        std::vector<Arrived> each;  // it owns their bytes
    };

    virtual ~Fetcher() = default;

    // All at once. With `opens`, more of the same versions will be wanted, also by later reads.
    virtual std::unique_ptr<Delivery> fetch(const std::vector<Wanted>& wanted, bool opens) const = 0;

    // After a read that met absent objects. It throws if the whole array has gone.
    virtual void confirm() const = 0;

    virtual bool is_remote() const = 0;  // each call waits for a round trip
};

}  // namespace slabwise
