#include "codecs/frame.h"

#include "base/failure.h"
#include "codecs/lz77.h"
#include "codecs/transpose.h"

namespace slabwise {
namespace {

constexpr int64_t header_bytes = 12;  // big-endian: the decoded size in 8 bytes, a block's in 4
constexpr int64_t read_ahead_bytes = 128 << 10;
// LZ4 is slow on a match that ends near the end of its buffer, and shuffled blocks often end in a long run of zeros.
constexpr int64_t spare_bytes = 128;

}  // namespace

void Frame::expect_size(int64_t made, int64_t wanted) {
    if (made != wanted) damaged("is damaged: one of its blocks decodes to the wrong size");
}

Frame::Frame(const Filter& filter, const Extent& input, int64_t room, Workspace& workspace)
    : filter_(filter), input_(input), workspace_(workspace) {
    if (filter.codec == Codec::blosc) {
        open_blosc();
    } else if (filter.codec == Codec::bitshuffle) {
        bytes_ = input.bytes;
        block_bytes_ = filter.block_elements * filter.element_bytes;
    } else {
        const uint8_t* header = view(0, header_bytes);
        bytes_ = int64_t(load_big64(header));
        block_bytes_ = load_big32(header + 8);
        if (filter.is_bitshuffle() && block_bytes_ == 0) block_bytes_ = filter.block_elements * filter.element_bytes;
        starts = {header_bytes};
    }
    if (bytes_ <= 0 || bytes_ > room)
        damaged("is damaged: it claims to decode to " + with_commas(bytes_) + " bytes, with room for " +
                with_commas(room));
    bool whole_elements = !filter.is_bitshuffle() ||
                          (bytes_ % filter.element_bytes == 0 && block_bytes_ % (8 * filter.element_bytes) == 0);
    if (block_bytes_ <= 0 || !whole_elements) damaged("is damaged: its block size is invalid");
    block_bytes_ = std::min(block_bytes_, bytes_);
    usual_bytes_ = std::min(block_bytes_, input_.bytes / blocks() / 4 * 5 + 16);  // of a block as it is stored
}

const uint8_t* Frame::view(int64_t offset, int64_t bytes, int64_t ahead_bytes) {
    if (offset > input_.bytes || bytes > input_.bytes - offset) damaged("is damaged: a block runs past its end");
    int64_t ahead_to = input_.offset + std::min(input_.bytes, offset + ahead_bytes);
    return workspace_.stored.view(input_.source, input_.offset + offset, bytes, ahead_to);
}

int64_t Frame::length_at(int64_t offset, int64_t ahead_bytes) { return load_big32(view(offset, 4, ahead_bytes)); }

int64_t Frame::start_of(int64_t block) {
    while (int64_t(starts.size()) <= block) {
        // Short blocks are cheaper to read through than to hop over. The last one tells how far the wanted one is.
        int64_t known = starts.size(), last_bytes = known > 1 ? starts.back() - starts[known - 2] : 4096;
        int64_t ahead_bytes = last_bytes > 4096 ? 0 : std::min(read_ahead_bytes, (block - known + 3) * last_bytes);
        starts.push_back(starts.back() + 4 + length_at(starts.back(), ahead_bytes));
    }
    return starts[block];
}

// Returns where the stream ends.
int64_t Frame::add_stream(Outline& to, const Outline::Stream& stream) {
    if (stream.offset > input_.bytes || stream.bytes > input_.bytes - stream.offset)
        damaged("is damaged: a block runs past its end");
    to.streams[to.stream_count++] = stream;
    return stream.offset + stream.bytes;
}

void Frame::outline(int64_t block, int64_t stop, Outline& to) {
    const int64_t bytes = std::min(block_bytes_, bytes_ - block * block_bytes_);
    to.bytes = bytes, to.shuffle = Outline::none, to.element_bytes = 1, to.shuffled_bytes = 0, to.stream_count = 0;
    if (filter_.codec == Codec::blosc) return outline_blosc(block, to);
    ahead_bytes_ = std::min(read_ahead_bytes, (stop - block - 1) * usual_bytes_ + block_bytes_);
    int64_t packed = bytes;
    if (filter_.is_bitshuffle()) {  // elements are shuffled in eights
        to.element_bytes = filter_.element_bytes;
        to.shuffled_bytes = packed = bytes - bytes % (8 * to.element_bytes);
        if (packed) to.shuffle = Outline::by_bits;
    }
    if (filter_.codec == Codec::bitshuffle)
        return void(add_stream(to, {Outline::as_it_is, block * block_bytes_, bytes, bytes}));
    int64_t at = start_of(block);
    if (packed) {
        int64_t length = length_at(at, ahead_bytes_);
        int compressor = filter_.codec == Codec::bitshuffle_zstd ? blosc::zstd : blosc::lz4;
        if (filter_.codec == Codec::lz4 && length == bytes) compressor = Outline::as_it_is;  // it did not shrink
        at = add_stream(to, {compressor, at + 4, length, packed});
        if (int64_t(starts.size()) == block + 1) starts.push_back(at);
    }
    if (packed < bytes) add_stream(to, {Outline::as_it_is, at, bytes - packed, bytes - packed});
}

void Frame::undo(const Outline::Stream& stream, uint8_t* to, const uint8_t* writable_end) {
    auto [compressor, offset, bytes, room] = stream;
    if (compressor == Outline::as_it_is) {
        for (int64_t done = 0, step; done < bytes; done += step) {
            step = std::min(view_bytes, bytes - done);
            std::memcpy(to + done, view(offset + done, step, ahead_bytes_), step);
        }
        return;
    }
    const uint8_t* from = view(offset, bytes, ahead_bytes_);
    switch (compressor) {
        case blosc::blosclz: return expect_size(undo_blosclz(from, bytes, to, room), room);
        case blosc::lz4: return expect_size(Decoders::lz4(from, bytes, to, writable_end - to), room);
        case blosc::snappy: return expect_size(undo_snappy(from, bytes, to, room), room);
        case blosc::zlib: return expect_size(workspace_.decoders.inflate(Codec::gzip, from, bytes, to, room), room);
        case blosc::zstd: return expect_size(workspace_.decoders.zstd(from, bytes, to, room), room);
        default: damaged("is damaged: its Blosc header names an unknown compressor");
    }
}

void Frame::decode(int64_t first, int64_t stop, uint8_t* to) {
    Outline own;
    const uint8_t* const end = to + (std::min(bytes_, stop * block_bytes_) - first * block_bytes_);
    for (int64_t block = first; block < stop; ++block, to += block_bytes_) {
        outline(block, stop, own);
        const int64_t size = own.element_bytes, shuffled = own.shuffled_bytes;
        const uint8_t* made;
        if (own.shuffle && own.stream_count == 1 && own.streams[0].compressor == Outline::as_it_is) {
            made = view(own.streams[0].offset, own.bytes, ahead_bytes_);
        } else {
            uint8_t* next = own.shuffle ? workspace_.bit_rows.reserve(own.bytes + spare_bytes) : to;
            const uint8_t* writable_end = own.shuffle ? next + own.bytes + spare_bytes : end;
            made = next;
            for (const Outline::Stream& stream : own) undo(stream, next, writable_end), next += stream.decoded_bytes;
        }
        if (own.shuffle == Outline::by_bytes) unshuffle_bytes(made, shuffled / size, size, shuffled / size, to);
        if (own.shuffle == Outline::by_bits)
            unshuffle_bits(made, size, shuffled / size, workspace_.planes.reserve(shuffled), to);
        if (own.shuffle && shuffled < own.bytes) std::memcpy(to + shuffled, made + shuffled, own.bytes - shuffled);
    }
}

}  // namespace slabwise
