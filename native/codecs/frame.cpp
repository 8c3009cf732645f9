#include "codecs/frame.h"

#include "base/failure.h"
#include "codecs/transpose.h"

namespace slabwise {
namespace {

constexpr int64_t header_bytes = 12;  // big-endian: the decoded size in 8 bytes, a block's in 4
constexpr int64_t read_ahead_bytes = 128 << 10;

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

void Frame::decode(int64_t first, int64_t stop, uint8_t* to) {
    if (filter_.codec == Codec::blosc) return decode_blosc(first, stop, to);
    int64_t usual_bytes = std::min(block_bytes_, input_.bytes / blocks() / 4 * 5 + 16);  // of a block as it is stored
    for (int64_t block = first; block < stop; ++block, to += block_bytes_) {
        int64_t bytes = std::min(block_bytes_, bytes_ - block * block_bytes_);
        int64_t ahead_bytes = std::min(read_ahead_bytes, (stop - block - 1) * usual_bytes + block_bytes_);
        if (filter_.codec == Codec::lz4) decode_lz4(block, bytes, ahead_bytes, to);
        else decode_bitshuffle(block, bytes, ahead_bytes, to);
    }
}

void Frame::decode_lz4(int64_t block, int64_t bytes, int64_t ahead_bytes, uint8_t* to) {
    int64_t start = start_of(block), length = length_at(start, ahead_bytes);
    const uint8_t* packed = view(start + 4, length, ahead_bytes);
    if (length == bytes) std::memcpy(to, packed, bytes);  // it did not shrink, and was stored as it is
    else expect_size(Decoders::lz4(packed, length, to, bytes), bytes);
    if (int64_t(starts.size()) == block + 1) starts.push_back(start + 4 + length);
}

void Frame::decode_bitshuffle(int64_t block, int64_t bytes, int64_t ahead_bytes, uint8_t* to) {
    // Elements are shuffled in eights; the last few of a chunk follow unchanged.
    int64_t size = filter_.element_bytes, count = bytes / size / 8 * 8, shuffled = count * size;
    int64_t position = filter_.codec == Codec::bitshuffle ? block * block_bytes_ : start_of(block);
    if (count) {
        const uint8_t* rows;
        if (filter_.codec == Codec::bitshuffle) {
            rows = view(position, shuffled, ahead_bytes);
            position += shuffled;
        } else {
            int64_t length = length_at(position, ahead_bytes);
            const uint8_t* packed = view(position + 4, length, ahead_bytes);
            uint8_t* unpacked = workspace_.bit_rows.reserve(shuffled);
            expect_size(filter_.codec == Codec::bitshuffle_lz4
                            ? Decoders::lz4(packed, length, unpacked, shuffled)
                            : workspace_.decoders.zstd(packed, length, unpacked, shuffled),
                        shuffled);
            rows = unpacked;
            position += 4 + length;
            if (int64_t(starts.size()) == block + 1) starts.push_back(position);
        }
        unshuffle_bits(rows, size, count, workspace_.planes.reserve(shuffled), to);
    }
    if (shuffled < bytes) std::memcpy(to + shuffled, view(position, bytes - shuffled), bytes - shuffled);
}

}  // namespace slabwise
