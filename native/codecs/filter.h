#pragma once

#include <cstdint>
#include <functional>

#include "store/source.h"
#include "codecs/codec.h"
#include "codecs/decoders.h"

namespace slabwise {

// Another library's way to undo all of a chunk's filters but the `skipped` ones. It fills `to`, or throws.
using Delegate =
    std::function<void(const uint8_t* from, int64_t bytes, uint32_t skipped, uint8_t* to, int64_t to_bytes)>;

struct Filter {
    Codec codec;
    int64_t element_bytes;   // of the shuffles and predictors
    int64_t block_elements;  // of bitshuffle, where no header gives it; of a predictor's row; Blosc's usual compressor
    int64_t samples = 1;     // how many elements back a predictor looks
    Delegate delegate = nullptr;  // such a filter is the only one of its array

    bool is_bitshuffle() const { return codec >= Codec::bitshuffle; }
    bool is_predictor() const { return codec >= Codec::predictor && codec <= Codec::float_predictor; }
    bool is_checksum() const { return codec == Codec::fletcher32 || codec == Codec::crc32c; }
    bool has_blocks() const { return is_bitshuffle() || codec == Codec::lz4 || codec == Codec::blosc; }
};

// Some bytes of a Source.
struct Extent {
    Source source;
    int64_t offset, bytes;

    static Extent of(const uint8_t* memory, int64_t bytes) { return {{-1, memory, bytes}, 0, bytes}; }
};

// All that one thread needs to decode chunks. It outlives a read, so that small ones touch no fresh pages.
struct Workspace {
    Tally tally;
    Window stored{tally};
    Decoders decoders;
    Scratch stages[2], bit_rows, planes, decoded;
    Scratch stock;  // for cached chunks; at most one huge page of it is resident

    template <class Visit>
    void for_each_buffer(Visit visit) {
        for (Scratch* scratch : {&stored.buffer, stages, stages + 1, &bit_rows, &planes, &decoded}) visit(*scratch);
    }
};

}  // namespace slabwise
