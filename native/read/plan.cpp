#include "read/plan.h"

#include <algorithm>

#include "base/failure.h"

namespace slabwise {

void Plan::add_range(int axis, int64_t start, int64_t step, int64_t count, int64_t to_step) {
    require(axis >= 0 && axis < layout.rank() && count > 0 && step != 0, "not a range");
    int64_t size = layout.shape[axis], side = layout.chunk_shape[axis], byte_step = layout.byte_steps[axis];
    __int128 last = start + __int128(step) * (count - 1);
    require(start >= 0 && start < size && last >= 0 && last < size, "a range leaves the array");
    int64_t to = 0;
    if (count == 1) step = 1;
    if (step < 0) {  // the source is always read forwards
        start = int64_t(last), step = -step;
        to = (count - 1) * to_step, to_step = -to_step;
    }
    size_t first = open_lane(std::min(count, (start + step * (count - 1)) / side - start / side + 1));
    int64_t furthest = 0;
    for (int64_t done = 0; done < count;) {
        int64_t index = start + done * step, within = index % side;
        int64_t taken = std::min(count - done, ceil_div(side - within, step));
        Loop loop{taken, taken > 1 ? step * byte_step : 0, to_step, nullptr, nullptr};
        segments_.push_back({index / side * layout.key_steps[axis], within * byte_step, to + done * to_step, loop,
                             taken == std::min(side, size - (index - within))});
        furthest = std::max(furthest, within * byte_step + loop.from(taken - 1));
        done += taken;
    }
    close_lane(axis, first, count, furthest);
}

void Plan::add_picks(int axis, const int64_t* keys, const int64_t* offsets, const int64_t* positions, int64_t count,
                     int64_t extent, int64_t to_step) {
    require(count > 0, "no picks");
    int64_t segments = 1;
    for (int64_t i = 1; i < count; ++i) segments += keys[i] != keys[i - 1];
    size_t first = open_lane(segments);
    int64_t furthest = 0;
    for (int64_t i = 0; i < count; ++i) {
        require(keys[i] >= 0 && offsets[i] >= 0 && offsets[i] % layout.item_bytes == 0, "a pick leaves its chunk");
        require(positions[i] >= 0 && positions[i] < extent, "a pick leaves the result");
        furthest = std::max(furthest, offsets[i]);
        if (i && keys[i] == keys[i - 1]) {
            require(offsets[i] >= offsets[i - 1], "picks are not sorted");
            ++segments_.back().loop.count;
        } else {
            Loop loop{1, 0, to_step, offsets + i, positions + i};
            segments_.push_back({keys[i], offsets[i], positions[i] * to_step, loop, false});
        }
    }
    close_lane(axis, first, count, furthest);
}

// Growing a long list would copy it to fresh pages, so there is also room for short lanes that follow.
size_t Plan::open_lane(int64_t segments) {
    constexpr size_t spare = 64;
    size_t needed = segments_.size() + segments;
    if (needed > segments_.capacity()) segments_.reserve(needed + std::min(needed, spare));
    return segments_.size();
}

void Plan::close_lane(int axis, size_t first, int64_t elements, int64_t furthest) {
    require(!__builtin_add_overflow(furthest_, furthest, &furthest_) &&
                furthest_ <= layout.chunk_bytes - layout.item_bytes,
            "the lanes leave the chunk");
    require(!__builtin_mul_overflow(elements_, elements, &elements_), "too many elements");
    if (elements == 1) {
        const Segment& only = segments_.back();
        shared_.key += only.key, shared_.from += only.from, shared_.to += only.to, shared_.whole &= only.whole;
        return segments_.pop_back();
    }
    require(lanes_.size() < Box::max_rank, "too many lanes");
    lanes_.push_back({axis, first, segments_.size() - first});
    chunks_ *= lanes_.back().count;
}

void Plan::finish() {
    std::sort(lanes_.begin(), lanes_.end(),
              [&](const Lane& a, const Lane& b) { return layout.fortran ? a.axis > b.axis : a.axis < b.axis; });
}

void Plan::keys(int64_t* to) const {
    to[0] = shared_.key;
    int64_t known = 1;
    for (auto lane = lanes_.rbegin(); lane != lanes_.rend(); known *= lane->count, ++lane)
        for (int64_t segment = lane->count - 1; segment >= 0; --segment)
            for (int64_t i = 0; i < known; ++i) to[segment * known + i] = to[i] + segments_[lane->first + segment].key;
}

int64_t Plan::describe(int64_t chunk, Box& box) const {
    int64_t key = shared_.key, inner_chunks = chunks_;
    box.from = shared_.from, box.to = shared_.to, box.whole = shared_.whole, box.rank = 0;
    for (const Lane& lane : lanes_) {
        const Segment* segment = &segments_[lane.first];
        if (lane.count > 1) {
            inner_chunks /= lane.count;
            segment += chunk / inner_chunks;
            chunk %= inner_chunks;
        }
        key += segment->key, box.from += segment->from, box.to += segment->to, box.whole &= segment->whole;
        Loop loop = segment->loop;
        if (loop.count == 1) continue;
        if (box.rank) {  // two loops that continue each other on both sides are one
            const Loop& outer = box.loops[box.rank - 1];
            if (!outer.offsets && !loop.offsets && outer.from_step == loop.count * loop.from_step &&
                outer.to_step == loop.count * loop.to_step)
                loop.count *= outer.count, --box.rank;
        }
        box.loops[box.rank++] = loop;
    }
    if (!box.rank) box.loops[box.rank++] = {1, layout.item_bytes, out_item_bytes_, nullptr, nullptr};
    return key;
}

int64_t Plan::alike_after(int64_t chunk, int64_t most, int64_t* from_shifts, int64_t* to_shifts) const {
    auto lane = std::find_if(lanes_.rbegin(), lanes_.rend(), [](const Lane& each) { return each.count > 1; });
    if (lane == lanes_.rend()) return 0;
    int64_t place = chunk % lane->count, count = 0;
    const Segment* model = &segments_[lane->first + place];
    if (model->loop.offsets && model->loop.count > 1) return 0;
    for (most = std::min<int64_t>(most, lane->count - place - 1); count < most; ++count) {
        const Segment& next = model[count + 1];
        if (next.loop.count != model->loop.count) break;
        from_shifts[count] = next.from - model->from, to_shifts[count] = next.to - model->to;
    }
    return count;
}

}  // namespace slabwise
