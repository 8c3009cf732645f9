// Moving selected elements from decoded bytes in memory to the result.
#pragma once

#include <string>

#include "copy/box.h"
#include "copy/convert.h"
#include "copy/fold.h"

namespace slabwise {

class Transfer {
public:
    explicit Transfer(int64_t item_bytes) : from_bytes(item_bytes), to_bytes(item_bytes) {}

    // With a cast, or where `to` names a fold, with that. Types are NumPy's strings, such as ">i4".
    Transfer(const std::string& from, const std::string& to);
    static bool can_cast(const std::string& from, const std::string& to);

    // The same, from elements that are stored with the bytes of each `unit` reversed.
    Transfer from_swapped(int64_t unit) const;

    // A result much larger than the processor's caches is not worth keeping in them.
    void expect_result_of(int64_t bytes) { is_result_large_ = bytes >= (64 << 20); }
    bool streams(const Loop& rows, const Loop& line) const;  // whether these are written past the caches

    bool is_fold() const { return fold_.run; }
    bool is_copy() const { return !convert_ && !fold_.run && !swapped_unit; }

    // `from` and `to` point at the first element. The outermost loop is passed apart, so that callers can narrow it.
    void run(const Loop& outer, const Loop* inner, int inner_count, const uint8_t* from, uint8_t* to) const;
    void run(const Box& box, const uint8_t* chunk, uint8_t* out) const {
        run(box.loops[0], box.loops + 1, box.rank - 1, chunk + box.from, out + box.to);
    }

    int64_t from_bytes, to_bytes;
    char from_kind = 0, to_kind = 0;  // NumPy's letters, for a cast
    int64_t swapped_unit = 0;         // of a plain copy that swaps
    bool swaps_from = false, swaps_to = false;

private:
    void run_line(const Loop& line, const uint8_t* from, uint8_t* to) const;

    Convert convert_ = nullptr;
    Fold fold_;
    bool is_result_large_ = false;
};

}  // namespace slabwise
