#include "plan/workspaces.h"

#include <atomic>
#include <utility>

#include "base/per_process.h"

namespace slabwise {

struct alignas(64) Loan::Slot {
    std::atomic<bool> is_lent{true};
    int64_t large_bytes = 0;
    Slot* next = nullptr;
    Workspace workspace;

    bool take() { return !is_lent.load(std::memory_order_relaxed) && !is_lent.exchange(true); }
};

namespace {

bool is_large(const Scratch& buffer) { return exact_scratch || buffer.capacity() > (2 << 20); }

// A list that only grows, so that it needs no lock.
struct Slots {
    Slots* after_fork() { return new Slots; }

    std::atomic<Loan::Slot*> first{nullptr};
    std::atomic<int64_t> large_bytes{0};
};

Slots& slots() { return PerProcess<Slots>::get(); }

void give_back(Loan::Slot& slot) {
    int64_t large = 0;
    slot.workspace.for_each_buffer([&](Scratch& buffer) { large += is_large(buffer) ? buffer.capacity() : 0; });
    if (large != slot.large_bytes) slots().large_bytes += large - std::exchange(slot.large_bytes, large);
    slot.is_lent.store(false, std::memory_order_release);
}

}  // namespace

Loan::Loan() {
    // The last one is likely to be free, and in this processor's cache. A forked child has other slots.
    thread_local Slot* last = nullptr;
    thread_local const Slots* among = nullptr;
    Slots& all = slots();
    if (among == &all && (slot_ = last)->take()) return;
    for (slot_ = all.first; slot_ && !slot_->take();) slot_ = slot_->next;
    if (!slot_) {
        slot_ = new Slot;
        for (slot_->next = all.first; !all.first.compare_exchange_weak(slot_->next, slot_);) {
        }
    }
    last = slot_, among = &all;
}

Loan::~Loan() { give_back(*slot_); }

Workspace& Loan::get() const { return slot_->workspace; }

void trim_workspaces(int64_t kept_bytes) {
    Slots& all = slots();
    for (Loan::Slot* slot = all.first; slot && all.large_bytes > (exact_scratch ? 0 : kept_bytes); slot = slot->next) {
        if (!slot->take()) continue;
        slot->workspace.stored.forget();
        slot->workspace.for_each_buffer([](Scratch& buffer) {
            if (is_large(buffer)) buffer.release();
        });
        give_back(*slot);
    }
}

}  // namespace slabwise
