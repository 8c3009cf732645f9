// The slots of one call. A thread fills one and sends it, and waits only when all are under way, for the oldest.
#pragma once

#include <condition_variable>
#include <deque>

#include "device/slot.h"

namespace slabwise::device {

class Staging {
public:
    struct Sizes {
        int slots;
        int64_t slot_bytes, scratch_bytes;  // of each, in multiples of 256
    };

    // The memory is borrowed. The destructor waits for every transfer that uses it.
    Staging(Driver& driver, uint8_t* host, Buffer stage, int64_t start, Sizes sizes, bool decodes)
        : driver(driver), sizes(sizes), decodes(decodes), host_(host), stage_(stage), start_(start) {}

    // One thread's hold on a slot. What it has added stays there, until any thread sends the slot.
    class Lease {
    public:
        explicit Lease(Staging& staging) : staging_(staging) {}
        Lease(const Lease&) = delete;
        ~Lease();

        // A slot that `fits`, or else an empty one. It calls `complete` before it sends a slot that it has held.
        template <class Fits, class Complete>
        Slot& slot_that(Fits fits, Complete complete) {
            while (!slot_ || !(slot_->is_empty() || fits(*slot_))) {
                if (slot_) complete(), send();
                slot_ = &staging_.take();
            }
            return *slot_;
        }

        void send();

    private:
        Staging& staging_;
        Slot* slot_ = nullptr;
    };

    // Calls `visit` with parts of the box that each fit in a slot, at that many bytes for an element. If they are
    // not `staged`, only their tables have to.
    void for_each_part(const Box& box, int64_t item_bytes, bool staged,
                       const std::function<void(const Box&)>& visit) const;

    // Sends what is left, waits for all, and gives the faults that the kernels have found.
    std::vector<Fault> finish(int threads);

    // Waits for what is under way, and says how many bytes have crossed the bus.
    int64_t close();

    Driver& driver;
    const Sizes sizes;
    const bool decodes;  // whether the device decodes the chunks that it has kernels for

private:
    Slot& take();
    void settle(Slot& slot);
    void guarded(const std::function<void()>& step);

    uint8_t* host_;
    Buffer stage_;
    int64_t start_;
    std::mutex mutex_;
    std::condition_variable returned_;
    std::deque<Slot> slots_;
    std::deque<Slot*> open_, under_way_;
    std::vector<Fault> faults_;
    std::exception_ptr failure_;  // an error that lost a slot; waiting threads get it instead
};

// The box with its elements packed on one side. `in_order` keeps a list that it may point into.
Box packed_into(const Box& box, int64_t item_bytes, std::vector<int64_t>& in_order);

// Whether the device had better cast, since fewer bytes then cross the bus.
inline bool widens_on(const Driver& driver, const Transfer& transfer) {
    return driver.casts && transfer.to_bytes > transfer.from_bytes;
}

// Adds a job that stores a box, whose elements `make` packs in the memory that it is given. The box fits in a slot.
template <class Complete, class Make>
void add_packed(Staging::Lease& lease, const Job& job, Buffer result, const Box& box, Complete complete, Make make) {
    const int64_t item_bytes = job.transfer.from_bytes, bytes = box.elements() * item_bytes;
    bool is_plain = job.transfer.is_copy();
    for (int64_t level = box.rank - 1, run = item_bytes; level >= 0; run *= box.loops[level--].count)
        is_plain &= box.loops[level].count == 1 || (!box.loops[level].offsets && box.loops[level].to_step == run);
    auto fits = [&](Slot& slot) {
        return slot.accepts(result, is_plain) && slot.has_room(bytes + Slot::table_bytes(box));
    };
    Slot& slot = lease.slot_that(fits, complete);
    Slot::Mark before = slot.mark();
    int64_t at = slot.reserve(bytes, job.transfer.is_copy() ? slot.driver.start_of(result) + box.to : 0);
    try {
        make(slot.on_host(at));
    } catch (...) {
        slot.go_back(before);
        throw;
    }
    slot.moved_bytes += bytes;
    slot.begin(job, result), slot.add_store({Origin::packed, at}, box);
}

}  // namespace slabwise::device
