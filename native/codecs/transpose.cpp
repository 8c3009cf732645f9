#include "codecs/transpose.h"

#include <algorithm>

#include "base/bytes.h"
#include "codecs/lanes.h"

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

// Bit j of byte k becomes bit k of byte j.
uint64_t mirrored(uint64_t square) {
    auto mirror = [&](int distance, uint64_t mask) {
        uint64_t differ = (square ^ (square >> distance)) & mask;
        square ^= differ ^ (differ << distance);
    };
    mirror(7, 0x00AA00AA00AA00AA);
    mirror(14, 0x0000CCCC0000CCCC);
    mirror(28, 0x00000000F0F0F0F0);
    return square;
}

// Row k holds bit k of eight elements in each byte; the output is one byte for each element.
void bits_to_bytes(const uint8_t* rows, int64_t row_bytes, uint8_t* to) {
    for (int64_t column = 0; column < row_bytes; ++column) {
        uint64_t square = 0;
        for (int k = 0; k < 8; ++k) square |= uint64_t(rows[k * row_bytes + column]) << (8 * k);
        store(to + 8 * column, mirrored(square));
    }
}

void bytes_to_bits(const uint8_t* from, int64_t row_bytes, uint8_t* rows) {
    for (int64_t column = 0; column < row_bytes; ++column) {
        uint64_t square = mirrored(load<uint64_t>(from + 8 * column));
        for (int k = 0; k < 8; ++k) rows[k * row_bytes + column] = uint8_t(square >> (8 * k));
    }
}

#ifdef SLABWISE_VECTOR
constexpr int64_t width = sizeof(Vector);

bool suits_vectors(int64_t columns) { return columns >= width && use_vectors; }

template <int distance>
SLABWISE_VECTOR inline void mirror_bits(Vector (&rows)[8], uint8_t mask) {
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k)
        if (!(k & distance)) swap_bits<distance>(rows[k], rows[k | distance], mask);
}

// As `mirrored`, for each column of the rows.
SLABWISE_VECTOR inline void mirror_columns(Vector (&rows)[8]) {
    mirror_bits<4>(rows, 0x0F), mirror_bits<2>(rows, 0x33), mirror_bits<1>(rows, 0x55);
}

// log2(size) perfect shuffles interleave the rows. The last step overlaps the one before.
template <int size, bool of_bits = false>
SLABWISE_VECTOR void interleave_vectors(const uint8_t* planes, int64_t step, int64_t count, uint8_t* to) {
    for (int64_t next = 0; next < count; next += width) {
        int64_t column = std::min(next, count - width);
        Vector rows[size], zipped[size];
#pragma GCC unroll 16
        for (int k = 0; k < size; ++k) rows[k] = load_vector(planes + k * step + column);
        if constexpr (of_bits) {
            // Small counts in wide integers leave their upper bytes empty.
            if (is_zero(rows[0] | rows[1] | rows[2] | rows[3] | rows[4] | rows[5] | rows[6] | rows[7])) {
                for (int k = 0; k < size; ++k) store_vector(to + column * size + k * width, rows[0]);
                continue;
            }
            mirror_columns(rows);
        }
#pragma GCC unroll 4
        for (int round = 0; round < __builtin_ctz(size); ++round) {
#pragma GCC unroll 8
            for (int k = 0; k < size / 2; ++k) zip(rows[k], rows[k + size / 2], zipped[2 * k], zipped[2 * k + 1]);
#pragma GCC unroll 16
            for (int k = 0; k < size; ++k) rows[k] = zipped[k];
        }
#pragma GCC unroll 8
        for (int k = 0; k < size; k += 2) store_lanes(to + column * size + 16 * k, 16 * size, rows[k], rows[k + 1]);
    }
}

// The same steps, backwards.
template <int size, bool of_bits = false>
SLABWISE_VECTOR void separate_vectors(const uint8_t* from, int64_t count, uint8_t* planes) {
    for (int64_t next = 0; next < count; next += width) {
        int64_t column = std::min(next, count - width);
        Vector rows[size], parted[size];
#pragma GCC unroll 8
        for (int k = 0; k < size; k += 2) load_lanes(from + column * size + 16 * k, 16 * size, rows[k], rows[k + 1]);
#pragma GCC unroll 4
        for (int round = 0; round < __builtin_ctz(size); ++round) {
#pragma GCC unroll 8
            for (int k = 0; k < size / 2; ++k) unzip(rows[2 * k], rows[2 * k + 1], parted[k], parted[k + size / 2]);
#pragma GCC unroll 16
            for (int k = 0; k < size; ++k) rows[k] = parted[k];
        }
        if constexpr (of_bits) mirror_columns(rows);
#pragma GCC unroll 16
        for (int k = 0; k < size; ++k) store_vector(planes + k * count + column, rows[k]);
    }
}
#endif

template <int size>
void interleave_fastest(const uint8_t* planes, int64_t step, int64_t count, uint8_t* to) {
#ifdef SLABWISE_VECTOR
    if (suits_vectors(count)) return interleave_vectors<size>(planes, step, count, to);
#endif
    interleave<size>(planes, step, count, to);
}

template <int size>
void separate_fastest(const uint8_t* elements, int64_t count, uint8_t* to) {
#ifdef SLABWISE_VECTOR
    if (suits_vectors(count)) return separate_vectors<size>(elements, count, to);
#endif
    separate(elements, std::integral_constant<int64_t, size>{}, count, to);
}

}  // namespace

void shuffle_bytes(const uint8_t* elements, int64_t bytes, int64_t size, uint8_t* to) {
    int64_t count = bytes / size;
    std::copy(elements + count * size, elements + bytes, to + count * size);
    switch (size) {
        case 1: return void(std::copy_n(elements, count, to));
        case 2: return separate_fastest<2>(elements, count, to);
        case 4: return separate_fastest<4>(elements, count, to);
        case 8: return separate_fastest<8>(elements, count, to);
        case 16: return separate_fastest<16>(elements, count, to);
        default: return separate(elements, size, count, to);
    }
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

void shuffle_bits(const uint8_t* elements, int64_t size, int64_t count, uint8_t* spare, uint8_t* to) {
    auto* transpose = bytes_to_bits;
#ifdef SLABWISE_VECTOR
    if (suits_vectors(count / 8)) transpose = separate_vectors<8, true>;
#endif
    if (size == 1) return transpose(elements, count / 8, to);
    shuffle_bytes(elements, count * size, size, spare);
    for (int64_t j = 0; j < size; ++j) transpose(spare + j * count, count / 8, to + j * count);
}

void unshuffle_bits(const uint8_t* rows, int64_t size, int64_t count, uint8_t* spare, uint8_t* to) {
    auto transpose = [row_bytes = count / 8](const uint8_t* from, uint8_t* plane) {
#ifdef SLABWISE_VECTOR
        if (suits_vectors(row_bytes)) return interleave_vectors<8, true>(from, row_bytes, row_bytes, plane);
#endif
        bits_to_bytes(from, row_bytes, plane);
    };
    if (size == 1) return transpose(rows, to);
    for (int64_t j = 0; j < size; ++j) transpose(rows + j * count, spare + j * count);
    unshuffle_bytes(spare, count, size, count, to);
}

}  // namespace slabwise
