#include "codecs/transpose.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/vector.h"

#ifdef SLABWISE_AVX2
#include <immintrin.h>
#endif

namespace slabwise {
namespace {

template <int size>
void interleave(const uint8_t* __restrict planes, int64_t step, int64_t count, uint8_t* __restrict to) {
    for (int64_t i = 0; i < count; ++i)
        for (int j = 0; j < size; ++j) to[i * size + j] = planes[j * step + i];
}

// With a constant size, the compiler turns this into vector code.
template <class Size>
void separate(const uint8_t* __restrict elements, Size size, int64_t count, uint8_t* __restrict to) {
    constexpr int64_t run = 1024;  // elements that stay in the first-level cache
    for (int64_t first = 0; first < count; first += run)
        for (int64_t j = 0; j < size; ++j)
            for (int64_t i = first, stop = std::min(count, first + run); i < stop; ++i)
                to[j * count + i] = elements[i * size + j];
}

void interleave_any(const uint8_t* planes, int64_t step, int64_t size, int64_t count, uint8_t* to) {
    constexpr int64_t run = 256;  // elements whose output stays in the first-level cache
    for (int64_t first = 0; first < count; first += run)
        for (int64_t j = 0; j < size; ++j)
            for (int64_t i = first; i < std::min(count, first + run); ++i) to[i * size + j] = planes[j * step + i];
}

// Row k holds bit k of eight elements in each byte; the output is one byte for each element.
void bits_to_bytes(const uint8_t* rows, int64_t row_bytes, uint8_t* to) {
    for (int64_t column = 0; column < row_bytes; ++column) {
        uint64_t square = 0;
        for (int k = 0; k < 8; ++k) square |= uint64_t(rows[k * row_bytes + column]) << (8 * k);
        auto mirror = [&](int distance, uint64_t mask) {
            uint64_t differ = (square ^ (square >> distance)) & mask;
            square ^= differ ^ (differ << distance);
        };
        mirror(7, 0x00AA00AA00AA00AA);
        mirror(14, 0x0000CCCC0000CCCC);
        mirror(28, 0x00000000F0F0F0F0);
        store(to + 8 * column, square);
    }
}

#ifdef SLABWISE_AVX2
// log2(size) perfect shuffles interleave the vectors within each 128-bit half.
template <int size>
SLABWISE_AVX2 inline void store_interleaved(__m256i (&rows)[size], uint8_t* to) {
#pragma GCC unroll 4
    for (int round = 1; round < size; round *= 2) {
        __m256i next[size];
#pragma GCC unroll 8
        for (int k = 0; k < size / 2; ++k) {
            next[2 * k] = _mm256_unpacklo_epi8(rows[k], rows[k + size / 2]);
            next[2 * k + 1] = _mm256_unpackhi_epi8(rows[k], rows[k + size / 2]);
        }
#pragma GCC unroll 16
        for (int k = 0; k < size; ++k) rows[k] = next[k];
    }
    auto* out = reinterpret_cast<__m256i*>(to);
#pragma GCC unroll 8
    for (int k = 0; k < size / 2; ++k)
        _mm256_storeu_si256(out + k, _mm256_permute2x128_si256(rows[2 * k], rows[2 * k + 1], 0x20));
#pragma GCC unroll 8
    for (int k = 0; k < size / 2; ++k)
        _mm256_storeu_si256(out + size / 2 + k, _mm256_permute2x128_si256(rows[2 * k], rows[2 * k + 1], 0x31));
}

template <int size>
SLABWISE_AVX2 inline void load_rows(const uint8_t* from, int64_t step, __m256i (&rows)[size]) {
#pragma GCC unroll 16
    for (int k = 0; k < size; ++k) rows[k] = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + k * step));
}

// Both loops need 32 columns or more: their last step overlaps the one before.
template <int size>
SLABWISE_AVX2 void interleave_avx2(const uint8_t* planes, int64_t step, int64_t count, uint8_t* to) {
    for (int64_t next = 0; next < count; next += 32) {
        int64_t column = std::min(next, count - 32);
        __m256i rows[size];
        load_rows(planes + column, step, rows);
        store_interleaved(rows, to + column * size);
    }
}

template <int distance>
SLABWISE_AVX2 inline void mirror_bits(__m256i (&rows)[8], char mask) {
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) {
        if (k & distance) continue;
        __m256i& other = rows[k | distance];
        __m256i differ = (_mm256_srli_epi64(rows[k], distance) ^ other) & _mm256_set1_epi8(mask);
        other ^= differ;
        rows[k] ^= _mm256_slli_epi64(differ, distance);
    }
}

SLABWISE_AVX2 void bits_to_bytes_avx2(const uint8_t* from, int64_t row_bytes, uint8_t* to) {
    for (int64_t next = 0; next < row_bytes; next += 32) {
        int64_t column = std::min(next, row_bytes - 32);
        __m256i rows[8];
        load_rows(from + column, row_bytes, rows);
        mirror_bits<4>(rows, 0x0F);
        mirror_bits<2>(rows, 0x33);
        mirror_bits<1>(rows, 0x55);
        store_interleaved(rows, to + column * 8);
    }
}
#endif

template <int size>
void interleave_fastest(const uint8_t* planes, int64_t step, int64_t count, uint8_t* to) {
#ifdef SLABWISE_AVX2
    if (count >= 32 && use_avx2) return interleave_avx2<size>(planes, step, count, to);
#endif
    interleave<size>(planes, step, count, to);
}

}  // namespace

void shuffle_bytes(const uint8_t* elements, int64_t bytes, int64_t size, uint8_t* to) {
    int64_t count = bytes / size;
    std::copy(elements + count * size, elements + bytes, to + count * size);
    with_size(size, [&](auto known) { separate(elements, known, count, to); });
}

void unshuffle_bytes(const uint8_t* planes, int64_t plane_step, int64_t size, int64_t count, uint8_t* to) {
    switch (size) {
        case 1: return void(std::memcpy(to, planes, count));
        case 2: return interleave_fastest<2>(planes, plane_step, count, to);
        case 4: return interleave_fastest<4>(planes, plane_step, count, to);
        case 8: return interleave_fastest<8>(planes, plane_step, count, to);
        case 16: return interleave_fastest<16>(planes, plane_step, count, to);
        default: return interleave_any(planes, plane_step, size, count, to);
    }
}

void unshuffle_bits(const uint8_t* rows, int64_t size, int64_t count, uint8_t* spare, uint8_t* to) {
    auto* transpose = bits_to_bytes;
#ifdef SLABWISE_AVX2
    if (count >= 256 && use_avx2) transpose = bits_to_bytes_avx2;
#endif
    if (size == 1) return transpose(rows, count / 8, to);
    for (int64_t j = 0; j < size; ++j) transpose(rows + j * count, count / 8, spare + j * count);
    unshuffle_bytes(spare, count, size, count, to);
}

}  // namespace slabwise
