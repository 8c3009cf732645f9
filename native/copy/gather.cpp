#include "copy/gather.h"

#include <algorithm>

#include "base/bytes.h"

namespace slabwise {
namespace {

class Walk {
public:
    Walk(const Box& box, ChunkBytes& decoded, const Transfer& transfer, uint8_t* out)
        : box_(box), chunk_(decoded), transfer_(transfer), out_(out), viewed_level_(box.rank - 1) {
        const Loop& line = box.loops[box.rank - 1];
        direct_ = transfer.is_copy() && line.is_run(transfer.from_bytes) &&
                  (box.rank == 1 || line.count * transfer.from_bytes >= decoded.costs.direct_bytes);
        // Inner loops go into one view for as long as they are dense and short.
        for (inner_bytes_ = transfer.from_bytes; !direct_ && viewed_level_ > 0; --viewed_level_) {
            const Loop& loop = box.loops[viewed_level_];
            int64_t span = loop.from(loop.count - 1) + inner_bytes_;
            if (span > view_bytes || loop.widest_step() - inner_bytes_ > decoded.costs.gap_bytes) break;
            inner_bytes_ = span;
        }
    }

    void run(int level, int64_t from, int64_t to) {
        const Loop& loop = box_.loops[level];
        if (level < viewed_level_) {
            for (int64_t i = 0; i < loop.count; ++i) run(level + 1, from + loop.from(i), to + loop.to(i));
        } else if (direct_) {
            chunk_.copy(from, from + loop.count * inner_bytes_, out_ ? out_ + to : nullptr);
        } else {
            for (int64_t first = 0, stop; first < loop.count; first = stop) {
                stop = end_of_view(loop, first);
                const uint8_t* bytes = chunk_.view(from + loop.from(first), from + loop.from(stop - 1) + inner_bytes_);
                if (bytes)
                    transfer_.run(loop.part(first, stop), &loop + 1, box_.rank - level - 1, bytes,
                                  out_ + to + loop.to(first));
            }
        }
    }

private:
    int64_t end_of_view(const Loop& loop, int64_t first) const {
        int64_t widest = inner_bytes_ + chunk_.costs.gap_bytes, room = view_bytes - inner_bytes_, stop = first + 1;
        if (!loop.offsets)
            return stop == loop.count || loop.from_step > widest || room < 0
                       ? stop
                       : std::min(loop.count, stop + room / loop.from_step);
        const int64_t* at = loop.offsets;
        while (stop < loop.count && at[stop] - at[stop - 1] <= widest && at[stop] - at[first] <= room) ++stop;
        return stop;
    }

    const Box& box_;
    ChunkBytes& chunk_;
    const Transfer& transfer_;
    uint8_t* out_;
    int viewed_level_;     // the loop whose turns are grouped into views
    int64_t inner_bytes_;  // spanned by one of its turns
    bool direct_;
};

class Counter final : public ChunkBytes {
public:
    Counter(Costs costs, int64_t block_bytes) : ChunkBytes(costs), block_bytes_(block_bytes) {}

    const uint8_t* view(int64_t start, int64_t stop) override {
        int64_t first = start / block_bytes_, end = ceil_div(stop, block_bytes_);
        if (first >= first_ && first < end_) first = std::min(end, end_);  // still at hand from the last view
        else first_ = first, end_ = end;
        bytes += (end - first) * block_bytes_;
        end_ = std::max(end_, end);
        return nullptr;
    }

    void copy(int64_t start, int64_t stop, uint8_t*) override { view(start, stop); }

    int64_t bytes = 0;

private:
    int64_t block_bytes_, first_ = 0, end_ = 0;
};

}  // namespace

void gather(const Box& box, ChunkBytes& decoded, const Transfer& transfer, uint8_t* out) {
    Walk(box, decoded, transfer, out).run(0, box.from, box.to);
}

int64_t count_gathered(const Box& box, ChunkBytes::Costs costs, const Transfer& transfer, int64_t block_bytes) {
    Counter counter(costs, block_bytes);
    gather(box, counter, transfer, nullptr);
    return counter.bytes;
}

}  // namespace slabwise
