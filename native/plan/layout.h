// The core's half of an ArrayInfo: how an array is cut into chunks, where those lie, and how they are encoded.
#pragma once

#include <string>
#include <vector>

#include "base/lru.h"
#include "codecs/filter.h"
#include "plan/index.h"
#include "store/snapshot.h"

namespace slabwise {

class Fetcher;
class Objects;
class WholeMap;

struct Layout {
    Layout(std::shared_ptr<const Snapshot> snapshot, int64_t address, std::shared_ptr<const ChunkIndex> index,
           std::vector<int64_t> shape, std::vector<int64_t> chunk_shape, bool fortran, int64_t item_bytes,
           std::vector<Filter> filters, std::string fill);

    int rank() const { return int(shape.size()); }
    void store_swapped(int64_t unit);
    int64_t spare_bytes(int64_t key) const;  // those at a chunk's end that need not be stored

    std::shared_ptr<const Snapshot> snapshot;
    std::shared_ptr<const ChunkIndex> index;
    std::vector<int64_t> shape, chunk_shape;
    bool fortran;
    int64_t item_bytes;
    std::vector<Filter> filters;
    std::string fill;  // a whole number of items, repeated through an unwritten chunk
    Token token;
    int64_t swapped_unit = 0;       // if the bytes of each such unit are stored in reverse
    int trimmed_axis = -1;          // if chunks may stop where the array does; no slower axis of a chunk passes 1
    bool decodes_serially = false;  // the delegate's library holds a lock

    std::shared_ptr<const Objects> objects;  // the objects that hold the chunks; null if the snapshot does
    std::shared_ptr<const Fetcher> fetcher;  // for the bytes that are in no local file
    std::shared_ptr<const WholeMap> map;     // of the snapshot, for a caller that makes many tiny reads

    std::vector<int64_t> byte_steps;  // within a chunk
    std::vector<int64_t> key_steps;   // within the grid
    int64_t chunk_bytes;
};

}  // namespace slabwise
