// Applying a chunk's filters, first to last.
#pragma once

#include <vector>

#include "base/bytes.h"
#include "codecs/codec.h"

struct libdeflate_compressor;
struct ZSTD_CCtx_s;

namespace slabwise {

struct Encoding {
    Codec codec;
    int64_t element_bytes;
    int64_t option;  // the elements in a block of bitshuffle, or Blosc's number for its shuffle; Blosc uses LZ4
    int level;       // Blosc has one only, its usual 5
};

// With a checksum. It returns the size, or Zstandard's code for an error.
size_t zstd_frame(ZSTD_CCtx_s* context, int level, const void* from, size_t bytes, void* to, size_t room);

// One thread's compressor states and buffers.
class Encoders {
public:
    static constexpr int64_t largest_chunk_bytes = 1 << 30;  // one block of the LZ4 filter

    explicit Encoders(const std::vector<Encoding>& steps) : steps_(steps) {}
    Encoders(const Encoders&) = delete;
    ~Encoders();

    // Replaces both arguments. The result is the input itself, or valid until the next call.
    void apply(const uint8_t*& data, int64_t& bytes);

private:
    int64_t apply_one(const Encoding& step, const uint8_t* from, int64_t bytes, uint8_t* to, int64_t room);
    int64_t bitshuffle(const Encoding& step, const uint8_t* from, int64_t bytes, uint8_t* to, int64_t room);
    int64_t blosc_frame(const Encoding& step, const uint8_t* from, int64_t bytes, uint8_t* to);

    const std::vector<Encoding>& steps_;
    Scratch stages_[2], shuffled_, planes_;
    libdeflate_compressor* deflate_ = nullptr;
    ZSTD_CCtx_s* zstd_ = nullptr;
    int deflate_level_ = 0;
};

}  // namespace slabwise
