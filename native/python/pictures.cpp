// Frames, reduced to the greatest value of each bin of pixels in one pass.
#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "base/vector.h"
#include "python/support.h"

namespace slabwise {
namespace {

struct Frame {
    const uint8_t* from;
    uint8_t* to;
    int64_t rows, columns, row_step, to_row_step, tall, wide;
};

struct Least {
    double value;
    int64_t row, column;
};

// For floats, every loop works on each column apart, since the compiler may not reorder a reduction of them.
template <class T>
struct Binner {
    explicit Binner(int64_t columns) : greatest(columns), least(columns), zeros(columns) {}

    // False if a value is not finite.
    __attribute__((always_inline)) bool run(const Frame& frame, Least& found) {
        const int64_t columns = frame.columns;
        T* __restrict high = greatest.data(), * __restrict low = least.data(), * __restrict zero = zeros.data();
        auto row_at = [&](int64_t row) { return reinterpret_cast<const T*>(frame.from + row * frame.row_step); };
        std::copy_n(row_at(0), columns, low);
        T lowest = low[0];
        auto note = [&](int64_t i, T one, T other) __attribute__((always_inline)) {
            T less = other < one ? other : one;
            if constexpr (std::is_floating_point_v<T>) {
                low[i] = less < low[i] ? less : low[i];
                zero[i] += (one - one) + (other - other);
            } else {
                lowest = less < lowest ? less : lowest;
            }
            return other > one ? other : one;
        };
        for (int64_t top = 0; top < frame.rows; top += frame.tall) {
            const int64_t last = std::min(frame.rows, top + frame.tall) - 1;
            for (int64_t row = top; row <= last; row += 2) {  // two at a time, which halves the stores
                const T* __restrict one = row_at(row), * __restrict other = row_at(std::min(row + 1, last));
                if (row == top) {
                    for (int64_t i = 0; i < columns; ++i) high[i] = note(i, one[i], other[i]);
                    continue;
                }
                for (int64_t i = 0; i < columns; ++i) {
                    T most = note(i, one[i], other[i]);
                    high[i] = most > high[i] ? most : high[i];
                }
            }
            T* to = reinterpret_cast<T*>(frame.to + top / frame.tall * frame.to_row_step);
            int64_t whole = columns / frame.wide;
            if (frame.wide == 1) across(high, to, whole, 1);
            else if (frame.wide == 2) across(high, to, whole, 2);
            else if (frame.wide == 3) across(high, to, whole, 3);
            else if (frame.wide == 4) across(high, to, whole, 4);
            else across(high, to, whole, frame.wide);
            if (columns % frame.wide) across(high + whole * frame.wide, to + whole, 1, columns % frame.wide);
        }
        if (std::is_floating_point_v<T> && std::count(zero, zero + columns, T(0)) != columns) return false;
        for (int64_t i = 0; i < columns; ++i) lowest = low[i] < lowest ? low[i] : lowest;
        if (!(double(lowest) < found.value)) return true;
        for (found = {double(lowest), 0, 0};; ++found.row) {
            const T* values = row_at(found.row);
            found.column = std::find(values, values + columns, lowest) - values;
            if (found.column < columns || found.row == frame.rows - 1) return true;
        }
    }

    __attribute__((always_inline)) static void across(const T* __restrict from, T* __restrict to, int64_t bins,
                                                      int64_t wide) {
        for (int64_t bin = 0; bin < bins; ++bin) {
            T most = from[bin * wide];
            for (int64_t i = 1; i < wide; ++i) most = from[bin * wide + i] > most ? from[bin * wide + i] : most;
            to[bin] = most;
        }
    }

#ifdef SLABWISE_AVX2
    SLABWISE_AVX2 bool run_avx2(const Frame& frame, Least& found) { return run(frame, found); }
#endif

    bool operator()(const Frame& frame, Least& found) {
#ifdef SLABWISE_AVX2
        if (use_vectors) return run_avx2(frame, found);
#endif
        return run(frame, found);
    }

    std::vector<T> greatest, least, zeros;
};

template <class T>
bool bin_all(const Py_buffer& from, const Py_buffer& to, int64_t tall, int64_t wide, double* least, int64_t* places) {
    WithoutGil released;
    Binner<T> binner(from.shape[2]);
    for (int64_t number = 0; number < from.shape[0]; ++number) {
        Frame frame{static_cast<uint8_t*>(from.buf) + number * from.strides[0],
                    static_cast<uint8_t*>(to.buf) + number * to.strides[0],
                    from.shape[1],
                    from.shape[2],
                    from.strides[1],
                    to.strides[1],
                    tall,
                    wide};
        Least found{least[number], -1, -1};
        if (!binner(frame, found)) return false;
        least[number] = found.value, places[2 * number] = found.row, places[2 * number + 1] = found.column;
    }
    return true;
}

bool bin_frames(nb::handle frames, int64_t tall, int64_t wide, nb::handle out, nb::handle least, nb::handle places) {
    Borrowed source(frames, PyBUF_STRIDES | PyBUF_FORMAT), target(out, Borrowed::strided_output);
    const Py_buffer &from = source.view, &to = target.view;
    require(from.ndim == 3 && to.ndim == 3 && from.len && tall > 0 && wide > 0 && to.itemsize == from.itemsize &&
                to.shape[0] == from.shape[0] && to.shape[1] == ceil_div(from.shape[1], tall) &&
                to.shape[2] == ceil_div(from.shape[2], wide),
            "the result does not match the frames");
    if (from.strides[2] != from.itemsize || to.strides[2] != to.itemsize) return false;
    Borrowed values(least, Borrowed::output), at(places, Borrowed::output);
    auto as = [&](auto type) {
        return bin_all<decltype(type)>(from, to, tall, wide, values.column<double>(from.shape[0]),
                                       at.column<int64_t>(2 * from.shape[0]));
    };
    switch (from.format[1] ? 0 : from.format[0]) {  // a longer format is not native, or not aligned
        case 'B': return as(uint8_t());
        case 'h': return as(int16_t());
        case 'H': return as(uint16_t());
        case 'i': return as(int32_t());
        case 'I': return as(uint32_t());
        case 'f': return as(float());
        case 'd': return as(double());
        default: return false;
    }
}

}  // namespace

void bind_pictures(nb::module_& module) { module.def("bin_frames", bin_frames); }

}  // namespace slabwise
