// What the shuffles need of AVX2 and of NEON. A vector is one or two lanes of 16 bytes, and no byte leaves its lane.
#pragma once

#include <cstdint>

#include "base/vector.h"

#if defined(__x86_64__)
#include <immintrin.h>

namespace slabwise {

using Vector = __m256i;

SLABWISE_VECTOR inline Vector load_vector(const uint8_t* from) {
    return _mm256_loadu_si256(reinterpret_cast<const Vector*>(from));
}
SLABWISE_VECTOR inline void store_vector(uint8_t* to, Vector bytes) {
    _mm256_storeu_si256(reinterpret_cast<Vector*>(to), bytes);
}

// The lanes of two vectors, such that `first` and `second` lie end to end in memory, and their next lanes `step` on.
SLABWISE_VECTOR inline void load_lanes(const uint8_t* from, int64_t step, Vector& first, Vector& second) {
    Vector low = load_vector(from), high = load_vector(from + step);
    first = _mm256_permute2x128_si256(low, high, 0x20), second = _mm256_permute2x128_si256(low, high, 0x31);
}
SLABWISE_VECTOR inline void store_lanes(uint8_t* to, int64_t step, Vector first, Vector second) {
    store_vector(to, _mm256_permute2x128_si256(first, second, 0x20));
    store_vector(to + step, _mm256_permute2x128_si256(first, second, 0x31));
}

SLABWISE_VECTOR inline bool is_zero(Vector bytes) { return _mm256_testz_si256(bytes, bytes); }

// Takes bytes from `a` and `b` in turn.
SLABWISE_VECTOR inline void zip(Vector a, Vector b, Vector& low, Vector& high) {
    low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
}
SLABWISE_VECTOR inline void unzip(Vector low, Vector high, Vector& a, Vector& b) {
    Vector evens_first = _mm256_broadcastsi128_si256(_mm_set_epi64x(0x0F0D0B0907050301, 0x0E0C0A0806040200));
    low = _mm256_shuffle_epi8(low, evens_first), high = _mm256_shuffle_epi8(high, evens_first);
    a = _mm256_unpacklo_epi64(low, high), b = _mm256_unpackhi_epi64(low, high);
}

// In each byte, the bits of `b` under the mask change places with those of `a` that are `distance` higher.
template <int distance>
SLABWISE_VECTOR inline void swap_bits(Vector& a, Vector& b, uint8_t mask) {
    Vector differ = (_mm256_srli_epi64(a, distance) ^ b) & _mm256_set1_epi8(mask);
    b ^= differ, a ^= _mm256_slli_epi64(differ, distance);
}

}  // namespace slabwise

#elif defined(__aarch64__)
#include <arm_neon.h>

namespace slabwise {

using Vector = uint8x16_t;

inline Vector load_vector(const uint8_t* from) { return vld1q_u8(from); }
inline void store_vector(uint8_t* to, Vector bytes) { vst1q_u8(to, bytes); }

inline void load_lanes(const uint8_t* from, int64_t, Vector& first, Vector& second) {
    first = vld1q_u8(from), second = vld1q_u8(from + 16);
}
inline void store_lanes(uint8_t* to, int64_t, Vector first, Vector second) {
    vst1q_u8(to, first), vst1q_u8(to + 16, second);
}

inline bool is_zero(Vector bytes) { return vmaxvq_u32(vreinterpretq_u32_u8(bytes)) == 0; }

inline void zip(Vector a, Vector b, Vector& low, Vector& high) { low = vzip1q_u8(a, b), high = vzip2q_u8(a, b); }
inline void unzip(Vector low, Vector high, Vector& a, Vector& b) { a = vuzp1q_u8(low, high), b = vuzp2q_u8(low, high); }

template <int distance>
inline void swap_bits(Vector& a, Vector& b, uint8_t mask) {
    Vector lowered = vshrq_n_u8(a, distance), kept = vdupq_n_u8(mask);
    a = vbslq_u8(kept, a, vshlq_n_u8(b, distance)), b = vbslq_u8(kept, lowered, b);
}

}  // namespace slabwise
#endif
