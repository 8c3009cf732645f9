#include "device/staging.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/bytes.h"
#include "base/threads.h"

namespace slabwise::device {

Staging::Lease::~Lease() {
    if (!slot_) return;
    std::lock_guard lock(staging_.mutex_);
    staging_.open_.push_back(slot_);
    staging_.returned_.notify_one();
}

void Staging::Lease::send() {
    Slot* slot = std::exchange(slot_, nullptr);
    staging_.guarded([&] { slot->send(); });
    std::lock_guard lock(staging_.mutex_);
    staging_.under_way_.push_back(slot);
    staging_.returned_.notify_one();
}

void Staging::guarded(const std::function<void()>& step) try { step(); } catch (...) {
    std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    returned_.notify_all();
    throw;
}

Slot& Staging::take() {
    std::unique_lock lock(mutex_);
    returned_.wait(
        lock, [&] { return failure_ || !open_.empty() || !under_way_.empty() || int(slots_.size()) < sizes.slots; });
    if (failure_) throw Stopped();
    if (!open_.empty()) {
        Slot& slot = *open_.back();
        return open_.pop_back(), slot;
    }
    if (int64_t number = slots_.size(); number < sizes.slots)
        return slots_.emplace_back(driver, host_ + number * sizes.slot_bytes, stage_,
                                   start_ + number * (sizes.slot_bytes + sizes.scratch_bytes), sizes.slot_bytes,
                                   sizes.scratch_bytes);
    Slot& slot = *under_way_.front();
    under_way_.pop_front();
    lock.unlock();
    return settle(slot), slot;
}

void Staging::settle(Slot& slot) {
    std::vector<Fault> found;
    guarded([&] { slot.settle(found); });
    std::lock_guard lock(mutex_);
    faults_.insert(faults_.end(), found.begin(), found.end());
}

void Staging::for_each_part(const Box& box, int64_t item_bytes, bool staged,
                            const std::function<void(const Box&)>& visit) const {
    constexpr int64_t most_bytes = 1 << 29, spare_bytes = 512;
    int64_t elements = box.elements(), room = sizes.slot_bytes - spare_bytes, bytes = elements * item_bytes;
    int64_t parts = std::max(ceil_div(staged * bytes + Slot::table_bytes(box), room), ceil_div(bytes, most_bytes));
    if (parts == 1) return visit(box);
    require(elements > 1, "an element does not fit in a slot");
    // Parts of the outermost loop are the most even.
    const Loop* outer = std::find_if(box.loops, box.loops + box.rank, [](const Loop& loop) { return loop.count > 1; });
    parts = std::min(parts, outer->count);
    parts = ceil_div(outer->count, outer->count / parts);
    for (int64_t number = 0; number < parts; ++number)
        if (Box part = box; checkpoint(), part.narrow(number, parts)) for_each_part(part, item_bytes, staged, visit);
}

std::vector<Fault> Staging::finish(int threads) {
    if (failure_) std::rethrow_exception(failure_);
    for (Slot* slot : open_)
        if (!slot->is_empty()) slot->send(), under_way_.push_back(slot);
    auto task = [&](int64_t number, int) { settle(*under_way_[number]); };
    if (!under_way_.empty()) parallel_for(under_way_.size(), threads, std::ref(task));
    under_way_.clear(), open_.clear();
    for (Slot& slot : slots_) open_.push_back(&slot);
    std::stable_sort(faults_.begin(), faults_.end(), [](const Fault& a, const Fault& b) { return a.item < b.item; });
    return std::exchange(faults_, {});
}

int64_t Staging::close() {
    int64_t moved_bytes = 0;
    for (const Slot& slot : slots_) moved_bytes += slot.moved_bytes;
    open_.clear(), under_way_.clear(), slots_.clear();
    return moved_bytes;
}

Box packed_into(const Box& box, int64_t item_bytes, std::vector<int64_t>& in_order) {
    for (int level = 0; level < box.rank; ++level)
        while (box.loops[level].offsets && int64_t(in_order.size()) < box.loops[level].count)
            in_order.push_back(in_order.size());
    Box packed;
    packed.from = box.from, packed.to = 0, packed.whole = box.whole, packed.rank = 0;
    int64_t step = box.elements() * item_bytes;
    for (int level = 0; level < box.rank; ++level) {
        Loop loop = box.loops[level];
        if (loop.count == 1 && (packed.rank || level < box.rank - 1)) continue;  // it would hide that a part is one run
        loop.to_step = step /= loop.count;
        if (loop.offsets) loop.positions = in_order.data();
        if (const Loop* outer = packed.rank ? &packed.loops[packed.rank - 1] : nullptr;
            outer && !outer->offsets && !loop.offsets && outer->from_step == loop.count * loop.from_step)
            loop.count *= outer->count, --packed.rank;
        packed.loops[packed.rank++] = loop;
    }
    return packed;
}

}  // namespace slabwise::device
