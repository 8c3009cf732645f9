// One trip to a device: bytes in page-locked memory, and the tables that tell the kernels what to do with them.
//
//     on the host      | data | tables |
//     on the device    | data | tables |     | scratch |
#pragma once

#include <optional>

#include "base/failure.h"
#include "copy/transfer.h"
#include "device/driver.h"

namespace slabwise::device {

// The chunk to name in the error if a kernel finds damage.
struct Job {
    Transfer transfer;
    int64_t item = 0, chunk = -1, object = -1;
};

// How the elements of a box are laid out on the device.
struct Origin {
    enum Layout {
        as_in_box,  // `offset` is where the chunk, or the array, starts
        packed,     // in the order of the box's loops
        repeated    // one element for all
    };

    Layout layout;
    int64_t offset;
    int64_t shuffled_by = 1, block_bytes = 0, chunk_bytes = 0;
};

class Slot {
public:
    // The memory is borrowed. On the device it starts at `start` in `stage`, and has `scratch_bytes` more.
    Slot(Driver& driver, uint8_t* host, Buffer stage, int64_t start, int64_t bytes, int64_t scratch_bytes);
    Slot(const Slot&) = delete;
    ~Slot();

    // The bytes of tables that a job for this box needs, beside its elements.
    static int64_t table_bytes(const Box& box);

    bool is_empty() const { return jobs_.empty(); }
    bool has_kernel_work() const { return has_verdicts_; }
    bool has_room(int64_t bytes, int64_t scratch_bytes = 0) const;

    // Kernels fill only one result, but plain copies may go to any.
    bool accepts(Buffer result, bool is_plain) const {
        return is_empty() || (result == result_ && !has_many_results_) || (is_plain && !needs_kernels_);
    }

    // These give offsets in the stage. The first is as aligned as `like`, so that neighbours stay neighbours.
    int64_t reserve(int64_t bytes, int64_t like = 0);
    int64_t reserve_scratch(int64_t bytes);
    uint8_t* on_host(int64_t offset) const { return host_ + (offset - start_); }

    // Blocks and stores belong to the latest job.
    void begin(const Job& job, Buffer result);
    void add_block(Kernel kernel, Block block);
    void add_store(const Origin& origin, const Box& box);
    void read_from(Buffer source) { source_ = source; }  // stores then read it, not the stage

    // Brings bytes back after the kernels have run, and calls `then` with them once the slot settles.
    void fetch(Buffer from, int64_t offset, int64_t bytes, std::function<void(const uint8_t*)> then);

    // A job that is taken back leaves nothing behind.
    struct Mark {
        int64_t used, scratch_used, table_bytes, moved_bytes;
        size_t jobs, blocks[store];
        bool needs_kernels, has_verdicts, has_many_results;
        Buffer result;
    };
    Mark mark() const;
    void go_back(const Mark& mark);

    void send();
    void settle(std::vector<Fault>& faults);  // waits, and empties the slot

    Driver& driver;
    const Buffer stage;
    int64_t moved_bytes = 0;  // over the bus, without the tables

private:
    struct Copy {
        int64_t from;
        Buffer result;
        int64_t to, bytes;
    };
    struct Fetch {
        Buffer from;
        int64_t offset, bytes, to;
        std::function<void(const uint8_t*)> then;
    };

    template <class Entry>
    int64_t append(const std::vector<Entry>& table);
    void launch_kernels();
    void wait();
    void judge(std::vector<Fault>& faults) const;

    uint8_t* const host_;
    const int64_t start_, bytes_, scratch_bytes_;
    std::unique_ptr<Queue> queue_;
    int64_t used_ = 0, scratch_used_ = 0, table_bytes_ = 0, verdicts_ = 0, groups_ = 0;
    Buffer source_ = 0, result_ = 0;
    bool needs_kernels_ = false, has_verdicts_ = false, has_many_results_ = false, is_under_way_ = false;
    std::vector<Job> jobs_;
    std::vector<Block> blocks_[store];
    std::vector<Store> stores_;
    std::vector<Axis> axes_;
    std::vector<Copy> copies_;  // the stores as plain copies, for as long as they need no kernel
    std::optional<Fetch> fetch_;
};

// Whether both sides are one run of bytes.
bool is_one_run(const Box& box, int64_t from_bytes, int64_t to_bytes);

}  // namespace slabwise::device
