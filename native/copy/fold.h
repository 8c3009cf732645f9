// Folding elements into accumulators instead of copying them: the inner loops of reductions.
#pragma once

#include <cstdint>
#include <string>

namespace slabwise {

// For each element, its group. One whose number is negative or not below `count` is skipped.
struct Groups {
    const int32_t* numbers;
    uint32_t count;
    int64_t step;  // in bytes, from the accumulator of one group to that of the next
};

// Takes `count` adjacent numbers in the host's byte order. With a step of 0, all go into one accumulator.
struct Fold {
    void (*run)(const uint8_t* from, int64_t count, uint8_t* to, int64_t to_step) = nullptr;
    void (*run_grouped)(const uint8_t* from, int64_t count, uint8_t* to, int64_t to_step, Groups) = nullptr;
    // Each `side` adjacent numbers go into one of `cells` adjacent accumulators. The side is below `long_side`.
    static constexpr int64_t long_side = 64;
    void (*run_cells)(const uint8_t* from, int64_t cells, int64_t side, uint8_t* to) = nullptr;
    int64_t accumulator_bytes = 0;
};

// The type is named as for a cast. `run` is null for a pair that the core leaves to Python.
//
//   min, max   the element's type; float32 for float16
//   sum        of integers: 64 bits, wrapping
//   count      of the elements that are not zero: 64 bits
//   any, all   one byte
//   total      doubles: the sum, and for 8-byte elements then its rounding error
//
// The prefix "nan" skips NaN; "nantotal" then ends with the count.
Fold find_fold(const std::string& type, const std::string& name);

}  // namespace slabwise
