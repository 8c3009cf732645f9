#include "copy/rows.h"

#include <cstring>

#include "base/vector.h"

// Streaming pays with Linux's huge pages. A small page is still in the cache from being cleared.
#if defined(__x86_64__) && defined(__linux__)
#define SLABWISE_STREAMS
#include <emmintrin.h>
#endif

namespace slabwise {
namespace {

constexpr int64_t line_bytes = 64, longest_row_bytes = 8192;

}  // namespace

bool suit_prefetching(const Loop& rows, int64_t bytes) {
    return rows.offsets && bytes >= 4 * line_bytes && bytes <= longest_row_bytes;
}

void prefetch_rows(const Loop& rows, int64_t bytes, const uint8_t* from, uint8_t* to) {
    constexpr int64_t ahead = 2;
    for (int64_t i = 0; i < rows.count; ++i) {
        for (int64_t at = 0; i + ahead < rows.count && at < bytes; at += line_bytes) {
            __builtin_prefetch(from + rows.from(i + ahead) + at);
            __builtin_prefetch(to + rows.to(i + ahead) + at, 1);
        }
        std::memcpy(to + rows.to(i), from + rows.from(i), bytes);
    }
}

#ifdef SLABWISE_STREAMS
bool suit_streaming(const Loop& rows, int64_t bytes) {
    constexpr int64_t least_rows = 16;  // with fewer, the fence costs more than is saved
    return use_vectors && !rows.offsets && rows.count >= least_rows && rows.to_step != bytes &&
           bytes >= 8 * line_bytes && bytes <= longest_row_bytes;
}

// The lines at a row's ends are shared with its neighbours, so those are stored in the ordinary way.
void stream_rows(const Loop& rows, int64_t bytes, const uint8_t* from, uint8_t* to) {
    constexpr int64_t ahead = 6;
    for (int64_t i = 0; i < rows.count; ++i) {
        if (i + ahead < rows.count) {
            const uint8_t* later = to + (i + ahead) * rows.to_step;
            __builtin_prefetch(later, 1), __builtin_prefetch(later + bytes - 1, 1);
        }
        const uint8_t* source = from + i * rows.from_step;
        uint8_t* row = to + i * rows.to_step;
        int64_t first = -reinterpret_cast<uintptr_t>(row) % line_bytes, stop = bytes - (bytes - first) % line_bytes;
        std::memcpy(row, source, first);
        for (int64_t at = first; at < stop; at += sizeof(__m128i))
            _mm_stream_si128(reinterpret_cast<__m128i*>(row + at),
                             _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
        std::memcpy(row + stop, source + stop, bytes - stop);
    }
    _mm_sfence();  // or another thread might not see them yet
}
#else
bool suit_streaming(const Loop&, int64_t) { return false; }
void stream_rows(const Loop&, int64_t, const uint8_t*, uint8_t*) {}
#endif

}  // namespace slabwise
