#include "codecs/encoders.h"

#include <libdeflate.h>
#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <climits>

#include "base/failure.h"
#include "codecs/blosc.h"
#include "codecs/checksums.h"
#include "codecs/transpose.h"

namespace slabwise {
namespace {

// As Frame reads it.
int64_t write_header(uint8_t* to, int64_t bytes, int64_t block_bytes) {
    store(to, __builtin_bswap64(bytes)), store(to + 8, __builtin_bswap32(uint32_t(block_bytes)));
    return 12;
}

int64_t checked(int64_t made) {
    if (made <= 0) throw std::bad_alloc();  // with room to spare, only memory can be lacking
    return made;
}

// 0 if the result does not fit.
int64_t lz4(const uint8_t* from, int64_t bytes, uint8_t* to, int64_t room, int acceleration = 1) {
    return LZ4_compress_fast(reinterpret_cast<const char*>(from), reinterpret_cast<char*>(to), int(bytes), int(room),
                             acceleration);
}

// As c-blosc chooses it for LZ4 at level 5.
int64_t blosc_block_bytes(int64_t bytes, int64_t item_bytes) {
    int64_t block = 128 << 10;
    if (item_bytes <= blosc::most_streams) block = std::min<int64_t>(block * item_bytes, 1 << 20);
    return std::max<int64_t>(std::min(block, bytes) / item_bytes * item_bytes, 1);
}

}  // namespace

size_t zstd_frame(ZSTD_CCtx* context, int level, const void* from, size_t bytes, void* to, size_t room) {
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    return ZSTD_compress2(context, to, room, from, bytes);
}

Encoders::~Encoders() {
    libdeflate_free_compressor(deflate_);
    ZSTD_freeCCtx(zstd_);
}

void Encoders::apply(const uint8_t*& data, int64_t& bytes) {
    int turn = 0;
    for (const Encoding& step : steps_) {
        require(step.element_bytes > 0 && (step.codec != Codec::bitshuffle_lz4 || step.option > 0),
                "impossible settings");
        int64_t room = bytes + bytes / 64 + 1024;
        if (step.codec == Codec::bitshuffle_lz4) room += 24 * (bytes / step.element_bytes / step.option + 1);
        require(room < INT_MAX, "the chunk is too large to encode");
        uint8_t* to = stages_[turn++ % 2].reserve(room);
        bytes = apply_one(step, data, bytes, to, room), data = to;
    }
}

int64_t Encoders::apply_one(const Encoding& step, const uint8_t* from, int64_t bytes, uint8_t* to, int64_t room) {
    int64_t size = step.element_bytes;
    switch (step.codec) {
        case Codec::shuffle: return shuffle_bytes(from, bytes, size, to), bytes;
        case Codec::crc32c:
            std::memcpy(to, from, bytes), store(to + bytes, crc32c(from, bytes));
            return bytes + 4;
        case Codec::gzip:
        case Codec::gzip_member: {
            if (deflate_level_ != step.level) libdeflate_free_compressor(deflate_), deflate_ = nullptr;
            if (!deflate_ && !(deflate_ = libdeflate_alloc_compressor(std::clamp(deflate_level_ = step.level, 0, 12))))
                throw std::bad_alloc();
            auto* encode = step.codec == Codec::gzip ? libdeflate_zlib_compress : libdeflate_gzip_compress;
            return checked(encode(deflate_, from, bytes, to, room));
        }
        case Codec::zstd:
            if (!zstd_ && !(zstd_ = ZSTD_createCCtx())) throw std::bad_alloc();
            return checked(zstd_frame(zstd_, step.level, from, bytes, to, room));
        case Codec::blosc: return blosc_frame(step, from, bytes, to);
        case Codec::lz4: {
            int64_t start = write_header(to, bytes, bytes) + 4;
            int64_t length = std::min(checked(lz4(from, bytes, to + start, room - start)), bytes);
            if (length == bytes) std::memcpy(to + start, from, bytes);  // a block of its full length is taken as stored
            store(to + start - 4, __builtin_bswap32(uint32_t(length)));
            return start + length;
        }
        case Codec::bitshuffle_lz4: return bitshuffle(step, from, bytes, to, room);
        default: throw std::invalid_argument("the core has no such encoder");
    }
}

int64_t Encoders::bitshuffle(const Encoding& step, const uint8_t* from, int64_t bytes, uint8_t* to, int64_t room) {
    int64_t size = step.element_bytes;
    require(bytes % size == 0 && step.option % 8 == 0, "bitshuffle needs whole elements, in blocks of eights");
    int64_t made = write_header(to, bytes, step.option * size), done = 0;
    while (int64_t count = std::min(step.option, (bytes - done) / size / 8 * 8)) {
        uint8_t* rows = shuffled_.reserve(count * size);
        shuffle_bits(from + done, size, count, planes_.reserve(count * size), rows);
        int64_t length = checked(lz4(rows, count * size, to + made + 4, room - made - 4));
        store(to + made, __builtin_bswap32(uint32_t(length)));
        made += 4 + length, done += count * size;
    }
    std::memcpy(to + made, from + done, bytes - done);  // the last few elements stay as they are
    return made + bytes - done;
}

// No stream grows, and the streams are long, so the room that `apply` gives is enough for their lengths.
int64_t Encoders::blosc_frame(const Encoding& step, const uint8_t* from, int64_t bytes, uint8_t* to) {
    constexpr int lz4_version = 1, acceleration = 5;
    int64_t size = step.element_bytes, block_bytes = blosc_block_bytes(bytes, size);
    require(size <= 255, "Blosc has no such items");
    int flags = blosc::lz4 << 5 | (step.option == 1 ? blosc::byte_shuffled : 0) |
                (step.option == 2 ? blosc::bit_shuffled : 0) |
                (blosc::can_split(block_bytes, size) ? 0 : blosc::is_unsplit);
    bool is_tiny = bytes < std::max(blosc::least_stream_bytes, size);
    int64_t blocks = is_tiny ? 0 : ceil_div(bytes, block_bytes), made = blosc::header_bytes + 4 * blocks;
    for (int64_t i = 0; i < blocks; ++i) {
        store(to + blosc::header_bytes + 4 * i, uint32_t(made));
        const uint8_t* stream = from + i * block_bytes;
        int64_t own_bytes = std::min(block_bytes, bytes - i * block_bytes);
        blosc::Block block(flags, size, own_bytes, block_bytes);
        if (block.by_bytes || block.by_bits) {
            uint8_t* shuffled = shuffled_.reserve(own_bytes);
            if (block.by_bytes) shuffle_bytes(stream, own_bytes, size, shuffled);
            else shuffle_bits(stream, size, block.items, planes_.reserve(own_bytes), shuffled);
            std::memcpy(shuffled + block.items * size, stream + block.items * size, own_bytes % size);
            stream = shuffled;
        }
        for (int64_t k = 0; k < block.streams; ++k, stream += block.stream_bytes) {
            int64_t length = lz4(stream, block.stream_bytes, to + made + 4, block.stream_bytes, acceleration);
            if (length == 0 || length == block.stream_bytes)
                std::memcpy(to + made + 4, stream, length = block.stream_bytes);
            store(to + made, uint32_t(length));
            made += 4 + length;
        }
    }
    if (is_tiny || made > blosc::header_bytes + bytes) {
        std::memcpy(to + blosc::header_bytes, from, bytes);
        flags |= blosc::is_copy, made = blosc::header_bytes + bytes;
    }
    to[0] = blosc::known_version, to[1] = lz4_version, to[2] = uint8_t(flags), to[3] = uint8_t(size);
    store(to + 4, uint32_t(bytes)), store(to + 8, uint32_t(block_bytes)), store(to + 12, uint32_t(made));
    return made;
}

}  // namespace slabwise
