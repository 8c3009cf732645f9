// Rows of numbers times a few rows of weights. BLAS would convert and repack the numbers for so little arithmetic.
#pragma once

#include "copy/convert.h"

namespace slabwise {

struct Products {
    const uint8_t* values;  // `rows` by `length`
    int64_t item_bytes;
    Convert convert;  // to the type of the weights
    int64_t rows, length, width;
    double* sums;  // `rows` by `width`

    // The weights are `width` by `length`. The rounding is the same on every processor.
    template <class Real>
    void add(const Real* weights) const;
};

}  // namespace slabwise
