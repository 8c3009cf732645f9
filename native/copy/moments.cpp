#include "copy/moments.h"

#include <algorithm>

#include "base/numbers.h"
#include "base/vector.h"

namespace slabwise {
namespace {

#define INLINE __attribute__((always_inline)) inline

// Whether taking the mean's share out of the squares would cancel more than four bits.
INLINE bool is_off_centre(double count, double sum, double squares) { return sum * sum > 0.9375 * count * squares; }

INLINE void recentre(double* at, int64_t field_step) {
    double count = at[0], &centre = at[field_step], &sum = at[2 * field_step], &squares = at[3 * field_step];
    if (!is_off_centre(count, sum, squares)) return;
    double moved = centre + sum / count, shift = moved - centre, rest = sum - count * shift;
    squares -= shift * (sum + rest), sum = rest, centre = moved;
}

template <class From>
INLINE double value_at(const uint8_t* from, int64_t i) {
    return double(widen(load<From>(from + i * sizeof(From))));
}

template <bool skip_nan>
INLINE void add_one(double value, double* at, int64_t field_step) {
    if (skip_nan && value != value) return;
    double &count = at[0], &centre = at[field_step];
    if (count == 0) centre = value;
    double distance = value - centre;
    count += 1, at[2 * field_step] += distance, at[3 * field_step] += distance * distance;
    recentre(at, field_step);
}

// Adjacent accumulators stay in registers while each takes a column of values.
template <class From, bool skip_nan, int lanes>
INLINE void add_columns(const uint8_t* __restrict from, Moments::Rows rows, double* __restrict to, int64_t field_step) {
    double counts[lanes], centres[lanes], sums[lanes], squares[lanes];
    for (int k = 0; k < lanes; ++k) {
        double first = value_at<From>(from, k), centre = to[field_step + k];
        counts[k] = to[k], centres[k] = !skip_nan && counts[k] == 0 ? first : centre;
        sums[k] = to[2 * field_step + k], squares[k] = to[3 * field_step + k];
    }
    for (int64_t row = 0; row < rows.count; ++row, from += rows.step)
#pragma GCC unroll 1
        for (int k = 0; k < lanes; ++k) {
            double value = value_at<From>(from, k);
            bool skipped = skip_nan && value != value;
            if constexpr (skip_nan) centres[k] = ((counts[k] == 0) & !skipped) ? value : centres[k];
            if constexpr (skip_nan) counts[k] += skipped ? 0.0 : 1.0;
            double distance = skipped ? 0.0 : value - centres[k];
            sums[k] += distance, squares[k] += distance * distance;
        }
    int64_t off_centre = 0;
    for (int k = 0; k < lanes; ++k) {
        to[k] = counts[k] += skip_nan ? 0.0 : double(rows.count);
        to[field_step + k] = centres[k], to[2 * field_step + k] = sums[k], to[3 * field_step + k] = squares[k];
        off_centre |= is_off_centre(counts[k], sums[k], squares[k]) ? -1 : 0;
    }
    for (int k = 0; off_centre && k < lanes; ++k) recentre(to + k, field_step);
}

// With no more than 16 rows at a time, a centre that is an outlier cancels at most four bits.
template <class From, bool skip_nan>
INLINE void add_apart(const uint8_t* from, int64_t count, Moments::Rows rows, double* to, int64_t field_step) {
    constexpr int lanes = 16, most_rows = 16;
    for (int64_t row = 0; row < rows.count; row += most_rows, from += most_rows * rows.step) {
        const Moments::Rows some{std::min<int64_t>(most_rows, rows.count - row), rows.step};
        int64_t i = 0;
        for (; i + lanes <= count; i += lanes)
            add_columns<From, skip_nan, lanes>(from + i * sizeof(From), some, to + i, field_step);
        for (; i < count; ++i) add_columns<From, skip_nan, 1>(from + i * sizeof(From), some, to + i, field_step);
    }
}

// In lanes that are the same on every processor. Batches grow with the count, so none starts far from the centre.
template <class From, bool skip_nan>
INLINE void add_together(const uint8_t* from, int64_t count, double* to, int64_t field_step) {
    constexpr int lanes = 16;
    for (int64_t done = 0; done < count;) {
        int64_t batch = std::min<int64_t>({count - done, int64_t(to[0]) * 16, 2048}) / lanes * lanes;
        if (!batch) {
            add_one<skip_nan>(value_at<From>(from, done++), to, field_step);
            continue;
        }
        double centre = to[field_step], skips[lanes] = {}, sums[lanes] = {}, squares[lanes] = {};
        for (int64_t end = done + batch; done < end; done += lanes)
#pragma GCC unroll 1
            for (int k = 0; k < lanes; ++k) {
                double value = value_at<From>(from, done + k);
                bool skipped = skip_nan && value != value;
                double distance = skipped ? 0.0 : value - centre;
                if constexpr (skip_nan) skips[k] += skipped ? 1.0 : 0.0;
                sums[k] += distance, squares[k] += distance * distance;
            }
        for (int k = 1; k < lanes; ++k) skips[0] += skips[k], sums[0] += sums[k], squares[0] += squares[k];
        to[0] += double(batch) - skips[0], to[2 * field_step] += sums[0], to[3 * field_step] += squares[0];
        recentre(to, field_step);
    }
}

template <class From, bool skip_nan>
INLINE void loops(const uint8_t* from, int64_t count, Moments::Rows rows, double* to, int64_t to_step,
                  int64_t field_step) {
    if (to_step == 1) return add_apart<From, skip_nan>(from, count, rows, to, field_step);
    for (int64_t row = 0; row < rows.count; ++row, from += rows.step)
        if (!to_step) add_together<From, skip_nan>(from, count, to, field_step);
        else
            for (int64_t i = 0; i < count; ++i)
                add_one<skip_nan>(value_at<From>(from, i), to + i * to_step, field_step);
}

template <class From, bool skip_nan>
void run_portable(const uint8_t* from, int64_t count, Moments::Rows rows, double* to, int64_t to_step,
                  int64_t field_step) {
    loops<From, skip_nan>(from, count, rows, to, to_step, field_step);
}

#ifdef SLABWISE_AVX2
template <class From, bool skip_nan>
SLABWISE_AVX2 void run_avx2(const uint8_t* from, int64_t count, Moments::Rows rows, double* to, int64_t to_step,
                            int64_t field_step) {
    loops<From, skip_nan>(from, count, rows, to, to_step, field_step);
}
#endif

template <class From, bool skip_nan>
void run_grouped(const uint8_t* from, int64_t count, double* to, int64_t to_step, int64_t field_step, Groups groups) {
    for (int64_t i = 0; i < count; ++i) {
        if (uint32_t(groups.numbers[i]) >= groups.count) continue;
        double* at = to + i * to_step + groups.numbers[i] * (groups.step / int64_t(sizeof(double)));
        add_one<skip_nan>(value_at<From>(from, i), at, field_step);
    }
}

template <class From, bool skip_nan>
Moments moments_for() {
#ifdef SLABWISE_AVX2
    if (use_vectors) return {run_avx2<From, skip_nan>, run_grouped<From, skip_nan>};
#endif
    return {run_portable<From, skip_nan>, run_grouped<From, skip_nan>};
}

}  // namespace

Moments find_moments(const std::string& type, bool skip_nan) {
    auto find = [&](auto element) {
        using From = decltype(element);
        if constexpr (std::is_floating_point_v<decltype(widen(element))>)
            if (skip_nan) return moments_for<From, true>();
        return moments_for<From, false>();
    };
    return type == "f2" ? find(Half{}) : with_type(type, find);
}

}  // namespace slabwise
