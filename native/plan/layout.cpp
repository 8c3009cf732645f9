#include "plan/layout.h"

#include <algorithm>

#include "base/failure.h"
#include "codecs/chain.h"
#include "copy/box.h"

namespace slabwise {

Layout::Layout(std::shared_ptr<const Snapshot> snapshot_, int64_t address, std::shared_ptr<const ChunkIndex> index,
               std::vector<int64_t> shape_, std::vector<int64_t> chunk_shape_, bool fortran, int64_t item_bytes,
               std::vector<Filter> filters_, std::string fill_)
    : snapshot(std::move(snapshot_)),
      index(std::move(index)),
      shape(std::move(shape_)),
      chunk_shape(std::move(chunk_shape_)),
      fortran(fortran),
      item_bytes(item_bytes),
      filters(std::move(filters_)),
      fill(std::move(fill_)),
      token{snapshot->stamp, address},
      byte_steps(shape.size()),
      key_steps(shape.size()),
      chunk_bytes(item_bytes) {
    require(shape.size() == chunk_shape.size() && rank() <= Box::max_rank, "wrong number of axes");
    require(item_bytes > 0 && fill.size() % item_bytes == 0, "the fill value is not made of whole items");
    require(filters.size() <= Chain::max_filters, "too many filters");
    for (const Filter& filter : filters)
        require(filter.element_bytes > 0 && filter.element_bytes <= UINT32_MAX && filter.block_elements >= 0 &&
                    filter.block_elements <= INT32_MAX && filter.samples > 0,
                "impossible filter settings");
    int64_t chunks = 1;
    for (int turn = 0; turn < rank(); ++turn) {
        int axis = fortran ? turn : rank() - 1 - turn;
        require(shape[axis] >= 0 && chunk_shape[axis] > 0, "impossible shape");
        byte_steps[axis] = chunk_bytes, key_steps[axis] = chunks;
        require(!__builtin_mul_overflow(chunk_bytes, chunk_shape[axis], &chunk_bytes) &&
                    !__builtin_mul_overflow(chunks, ceil_div(shape[axis], chunk_shape[axis]), &chunks),
                "the array is too large to address");
    }
    require(filters.empty() || chunk_bytes < INT64_MAX / 4, "a filtered chunk is too large to address");
}

void Layout::store_swapped(int64_t unit) {
    require((unit == 2 || unit == 4 || unit == 8) && item_bytes % unit == 0, "no such byte order");
    swapped_unit = unit;
    for (auto at = fill.begin(); at != fill.end(); at += unit) std::reverse(at, at + unit);
}

int64_t Layout::spare_bytes(int64_t key) const {
    if (trimmed_axis < 0) return 0;
    int64_t size = shape[trimmed_axis], side = chunk_shape[trimmed_axis];
    int64_t start = key / key_steps[trimmed_axis] % ceil_div(size, side) * side;
    return std::max<int64_t>(side - (size - start), 0) * byte_steps[trimmed_axis];
}

}  // namespace slabwise
