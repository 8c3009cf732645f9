#include "device/copies.h"

#include <utility>

#include "base/bytes.h"
#include "base/threads.h"

namespace slabwise::device {
namespace {

// Calls `visit` with parts that each fit in a slot, and the lease of the thread that it runs on.
template <class Visit>
void in_parts(Staging& staging, const Box& box, int64_t item_bytes, int threads, Visit visit) {
    int64_t shares =
        std::min<int64_t>(8 * threads, ceil_div(box.elements() * item_bytes, 4 * staging.sizes.slot_bytes));
    auto task = [&](int64_t number, int) {
        Staging::Lease lease(staging);
        if (Box share = box; share.narrow(number, shares))
            staging.for_each_part(share, item_bytes, true, [&](const Box& part) { visit(lease, part); });
    };
    parallel_for(shares, threads, std::ref(task));
}

void finish(Staging& staging, int threads) {
    if (auto faults = staging.finish(threads); !faults.empty()) std::rethrow_exception(faults[0].error);
}

Box reversed(Box box) {
    std::swap(box.from, box.to);
    for (int level = 0; level < box.rank; ++level) std::swap(box.loops[level].from_step, box.loops[level].to_step);
    return box;
}

}  // namespace

void upload(Staging& staging, const uint8_t* source, Buffer result, const Box& box, const Transfer& transfer,
            int threads) {
    const bool widens = widens_on(staging.driver, transfer);
    const Transfer on_host = widens ? Transfer(transfer.from_bytes) : transfer;
    const Job job{widens ? transfer : Transfer(transfer.to_bytes)};
    in_parts(staging, box, on_host.to_bytes, threads, [&](Staging::Lease& lease, const Box& part) {
        std::vector<int64_t> none;
        auto pack = [&](uint8_t* to) { on_host.run(packed_into(part, on_host.to_bytes, none), source, to); };
        add_packed(lease, job, result, part, [] {}, pack);
        lease.send();
    });
    finish(staging, 1);
}

void download(Staging& staging, Buffer source, uint8_t* result, const Box& box, const Transfer& transfer, int threads) {
    const int64_t item_bytes = transfer.from_bytes;
    in_parts(staging, box, item_bytes, threads, [&](Staging::Lease& lease, const Box& part) {
        std::vector<int64_t> none;
        Box gathering = packed_into(part, item_bytes, none);
        auto unpack = [=, box = reversed(packed_into(reversed(part), item_bytes, none))](const uint8_t* packed) {
            transfer.run(box, packed, result);
        };
        const int64_t bytes = part.elements() * item_bytes;
        Slot& slot = lease.slot_that([](Slot&) { return false; }, [] {});
        if (is_one_run(gathering, item_bytes, item_bytes)) {
            slot.fetch(source, part.from, bytes, unpack);
        } else {
            gathering.to = slot.reserve_scratch(bytes);
            slot.fetch(slot.stage, gathering.to, bytes, unpack);
            slot.begin({Transfer(item_bytes)}, slot.stage), slot.read_from(source);
            slot.add_store({Origin::as_in_box, 0}, gathering);
        }
        lease.send();
    });
    finish(staging, threads);
}

void copy_within(Staging& staging, Buffer source, Buffer result, const Box& box, const Transfer& transfer) {
    Staging::Lease lease(staging);
    staging.for_each_part(box, transfer.from_bytes, false, [&](const Box& part) {
        Slot& slot = lease.slot_that([](Slot&) { return false; }, [] {});
        slot.begin({transfer}, result), slot.read_from(source), slot.add_store({Origin::as_in_box, 0}, part);
        lease.send();
    });
    finish(staging, 1);
}

}  // namespace slabwise::device
