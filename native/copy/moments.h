// The sums from which a variance follows, taken in one pass.
#pragma once

#include "copy/fold.h"

namespace slabwise {

// An accumulator is four doubles, `field_step` apart: a count, a centre, and the sums of the distances from the centre
// and of their squares. All start as zero. The centre follows the mean, so an offset in the values costs no digits.
struct Moments {
    static constexpr int fields = 4;
    struct Rows {  // of `count` elements each, which all go into the same accumulators
        int64_t count = 1, step = 0;
    };
    void (*run)(const uint8_t* from, int64_t count, Rows, double* to, int64_t to_step, int64_t field_step) = nullptr;
    void (*run_grouped)(const uint8_t* from, int64_t count, double* to, int64_t to_step, int64_t field_step,
                        Groups) = nullptr;
};

// As `find_fold`, but `to_step` and `field_step` count doubles.
Moments find_moments(const std::string& type, bool skip_nan);

}  // namespace slabwise
