#include "copy/transfer.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/failure.h"
#include "base/vector.h"
#include "copy/rows.h"

namespace slabwise {
namespace {

void copy_line(const Loop line, int64_t item_bytes, const uint8_t* __restrict from, uint8_t* __restrict to) {
    if (line.is_run(item_bytes)) return void(std::memcpy(to, from, line.count * item_bytes));
    with_size(item_bytes, [=](auto size) {
        if (line.offsets)
            for (int64_t i = 0; i < line.count; ++i) std::memcpy(to + line.to(i), from + line.from(i), size);
        else
            for (int64_t i = 0; i < line.count; ++i)
                std::memcpy(to + i * line.to_step, from + i * line.from_step, size);
    });
}

// `from` may be `to`.
__attribute__((always_inline)) inline void swap_words(const uint8_t* from, int64_t count, int64_t size, uint8_t* to) {
    if (size == 2)
        for (int64_t i = 0; i < count; ++i) store(to + 2 * i, __builtin_bswap16(load<uint16_t>(from + 2 * i)));
    if (size == 4)
        for (int64_t i = 0; i < count; ++i) store(to + 4 * i, load_big32(from + 4 * i));
    if (size == 8)
        for (int64_t i = 0; i < count; ++i) store(to + 8 * i, load_big64(from + 8 * i));
}

#ifdef SLABWISE_AVX2
SLABWISE_AVX2 void swap_words_avx2(const uint8_t* from, int64_t count, int64_t size, uint8_t* to) {
    swap_words(from, count, size, to);
}
#endif

void swap_bytes(const uint8_t* from, int64_t count, int64_t size, uint8_t* to) {
#ifdef SLABWISE_AVX2
    if (count >= 16 && use_vectors) return swap_words_avx2(from, count, size, to);
#endif
    swap_words(from, count, size, to);
}

void swap_line(const Loop& line, int64_t item_bytes, int64_t unit, const uint8_t* from, uint8_t* to) {
    int64_t units = item_bytes / unit;
    if (line.is_run(item_bytes)) return swap_bytes(from, line.count * units, unit, to);
    for (int64_t i = 0; i < line.count; ++i) swap_words(from + line.from(i), units, unit, to + line.to(i));
}

}  // namespace

bool Transfer::can_cast(const std::string& from, const std::string& to) {
    if (from.size() != 3) return false;
    return (to.size() == 3 && find_convert(from.substr(1), to.substr(1))) || find_fold(from.substr(1), to).run;
}

Transfer::Transfer(const std::string& from, const std::string& to) {
    require(can_cast(from, to), "the core has no such cast");
    fold_ = find_fold(from.substr(1), to);
    convert_ = fold_.run ? nullptr : find_convert(from.substr(1), to.substr(1));
    from_bytes = from[2] - '0', to_bytes = fold_.run ? fold_.accumulator_bytes : to[2] - '0';
    if (convert_) from_kind = from[1], to_kind = to[1];
    swaps_from = from[0] == '>', swaps_to = to[0] == '>';
}

Transfer Transfer::from_swapped(int64_t unit) const {
    Transfer swapped = *this;
    if (is_copy()) swapped.swapped_unit = unit;
    else swapped.swaps_from = !swaps_from;
    return swapped;
}

bool Transfer::streams(const Loop& rows, const Loop& line) const {
    return is_result_large_ && is_copy() && line.is_run(from_bytes) && suit_streaming(rows, line.count * from_bytes);
}

void Transfer::run_line(const Loop& line, const uint8_t* from, uint8_t* to) const {
    if (swapped_unit) return swap_line(line, from_bytes, swapped_unit, from, to);
    if (is_copy()) return copy_line(line, from_bytes, from, to);
    require(!fold_.run || !line.offsets, "picks cannot be folded");
    constexpr int64_t batch = 512;
    uint8_t before[batch * 8], after[batch * 8];
    bool gather = swaps_from || line.offsets || line.from_step != from_bytes;
    bool scatter = swaps_to || line.offsets || line.to_step != to_bytes;
    if (!gather && fold_.run) return fold_.run(from, line.count, to, line.to_step);
    if (!gather && !scatter) return convert_(from, line.count, to);
    for (int64_t first = 0; first < line.count; first += batch) {
        int64_t count = std::min(batch, line.count - first);
        if (gather)
            with_size(from_bytes, [&](auto size) {
                for (int64_t i = 0; i < count; ++i) std::memcpy(before + i * size, from + line.from(first + i), size);
            });
        if (swaps_from) swap_bytes(before, count, from_bytes, before);
        if (fold_.run) {
            fold_.run(before, count, to + line.to(first), line.to_step);
            continue;
        }
        convert_(gather ? before : from + line.from(first), count, scatter ? after : to + line.to(first));
        if (swaps_to) swap_bytes(after, count, to_bytes, after);
        if (scatter)
            with_size(to_bytes, [&](auto size) {
                for (int64_t i = 0; i < count; ++i) std::memcpy(to + line.to(first + i), after + i * size, size);
            });
    }
}

void Transfer::run(const Loop& outer, const Loop* inner, int inner_count, const uint8_t* from, uint8_t* to) const {
    if (inner_count == 0) return run_line(outer, from, to);
    if (inner_count == 1) {
        // Short adjacent items move as one larger item.
        if (int64_t bytes = inner->count * from_bytes; is_copy() && inner->is_run(from_bytes)) {
            if (streams(outer, *inner)) return stream_rows(outer, bytes, from, to);
            if (suit_prefetching(outer, bytes)) return prefetch_rows(outer, bytes, from, to);
            return copy_line(outer, bytes, from, to);
        }
        // A transposing copy is faster when it writes along the result and reads across the source.
        // A fold is faster along the source, unless that is short.
        bool across = fold_.run ? inner->count < 8 : std::abs(outer.to_step) < std::abs(inner->to_step);
        if (!outer.offsets && outer.count >= 8 && across) {
            for (int64_t i = 0; i < inner->count; ++i) run_line(outer, from + inner->from(i), to + inner->to(i));
            return;
        }
    }
    for (int64_t i = 0; i < outer.count; ++i)
        run(*inner, inner + 1, inner_count - 1, from + outer.from(i), to + outer.to(i));
}

}  // namespace slabwise
