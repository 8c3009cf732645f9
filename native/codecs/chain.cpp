#include "codecs/chain.h"

#include "base/failure.h"
#include "codecs/checksums.h"
#include "codecs/frame.h"
#include "codecs/lz77.h"
#include "codecs/tiff.h"
#include "codecs/transpose.h"

namespace slabwise {
namespace {

// docs/limits.md states these. No single codec reaches the ratio, but compressors in a row multiply theirs.
constexpr int64_t most_expansion = 1 << 16, any_expansion_bytes = 64 << 20;

// Tiny blocks can nearly double their input. That must not compound, or a long chain would make room for a bomb.
int64_t largest_output(const Filter& filter, int64_t bytes, int64_t chunk_bytes) {
    if (filter.codec == Codec::shuffle || filter.codec == Codec::bitshuffle || filter.is_predictor()) return bytes;
    if (filter.is_checksum()) return bytes + 4;
    return std::min(2 * bytes, 3 * chunk_bytes + (64 << 10)) + 1024;
}

// The most bytes that one stored byte can decode to.
int64_t best_ratio(Codec codec) {
    switch (codec) {
        case Codec::gzip:
        case Codec::deflate:
        case Codec::gzip_member: return 1032;  // a match of 258 bytes in two bits
        case Codec::lzf: return 88;            // a match of 264 bytes in three
        case Codec::lzw: return 2731;          // a string of 4,096 bytes in twelve bits
        case Codec::packbits: return 64;       // a run of 128 bytes in two
        case Codec::lz4:
        case Codec::lz4_block:
        case Codec::bitshuffle_lz4: return 255;  // each further byte of a length adds that much
        case Codec::zstd:
        case Codec::bitshuffle_zstd:
        case Codec::blosc: return 32768;  // Zstandard has a run of 128 KiB in four bytes
        default: return 1;
    }
}

void verify(Codec checksum, const uint8_t* data, int64_t bytes) {
    if (bytes < 4) damaged("is damaged: it is too short to hold its checksum");
    uint32_t stored = load<uint32_t>(data + bytes - 4);
    if (checksum == Codec::crc32c) {
        if (stored != crc32c(data, bytes - 4)) damaged("is damaged: its CRC-32C checksum is wrong");
        return;
    }
    uint32_t sum = fletcher32(data, bytes - 4);
    uint32_t before_1_6_3 = (sum & 0x00FF00FF) << 8 | (sum >> 8 & 0x00FF00FF);  // old libhdf5 swapped the bytes
    if (stored != sum && stored != before_1_6_3) damaged("is damaged: its Fletcher-32 checksum is wrong");
}

int64_t unshuffle(const uint8_t* from, int64_t bytes, int64_t size, uint8_t* to) {
    int64_t count = bytes / size;
    if (count) unshuffle_bytes(from, count, size, count, to);
    std::memcpy(to + count * size, from + count * size, bytes % size);
    return bytes;
}

int64_t undo_lz4_block(const uint8_t* from, int64_t bytes, uint8_t* to, int64_t room) {
    int64_t made = bytes < 4 ? -1 : Decoders::lz4(from + 4, bytes - 4, to, room);
    if (made < 0 || made != load<uint32_t>(from)) damaged("is damaged: its LZ4 header is invalid");
    return made;
}

int64_t undo_one(const Filter& filter, const Extent& input, uint32_t skipped, uint8_t* to, int64_t room,
                 Workspace& workspace) {
    if (filter.has_blocks()) {
        Frame frame(filter, input, room, workspace);
        frame.decode(0, frame.blocks(), to);
        return frame.bytes();
    }
    const uint8_t* from = workspace.stored.view(input.source, input.offset, input.bytes);
    switch (filter.codec) {
        case Codec::delegated: return filter.delegate(from, input.bytes, skipped, to, room), room;
        case Codec::gzip:
        case Codec::deflate:
        case Codec::gzip_member: return workspace.decoders.inflate(filter.codec, from, input.bytes, to, room);
        case Codec::zstd: return workspace.decoders.zstd(from, input.bytes, to, room);
        case Codec::lzf: return undo_lzf(from, input.bytes, to, room);
        case Codec::lzw: return undo_lzw(from, input.bytes, to, room);
        case Codec::packbits: return undo_packbits(from, input.bytes, to, room);
        case Codec::lz4_block: return undo_lz4_block(from, input.bytes, to, room);
        default: break;
    }
    if (input.bytes > room) damaged("is damaged: it decodes past the chunk's size");
    if (!filter.is_predictor()) return unshuffle(from, input.bytes, filter.element_bytes, to);
    return undo_predictor(filter, from, input.bytes, to, workspace.planes), input.bytes;
}

}  // namespace

Chain::Chain(const std::vector<Filter>& filters, uint32_t skipped, int64_t chunk_bytes, int64_t spare_bytes)
    : skipped_(skipped), chunk_bytes_(chunk_bytes), least_bytes_(chunk_bytes - spare_bytes) {
    for (size_t i = 0; i < filters.size(); ++i) {
        if (skipped >> i & 1 && !filters[i].delegate) continue;
        room_[size_] = size_ ? largest_output(*filters_[size_ - 1], room_[size_ - 1], chunk_bytes) : chunk_bytes;
        filters_[size_++] = &filters[i];
    }
}

void Chain::expect_chunk_size(int64_t bytes) const {
    if (bytes < least_bytes_ || bytes > chunk_bytes_)
        damaged("is damaged: it holds " + with_commas(bytes) + " bytes instead of " + with_commas(least_bytes_));
}

void Chain::expect_stored_size(int64_t bytes) const {
    if (chunk_bytes_ <= 1 << 20) return;  // decoding finds the fault as cheaply, and names it better
    if (first().delegate) return;         // its best ratio is unknown
    int64_t least = least_bytes_;
    for (int i = 0; i < size_; ++i) least /= best_ratio(filters_[i]->codec);
    if (bytes < least)
        damaged("is damaged: its " + with_commas(bytes) + " bytes cannot decode to " + with_commas(chunk_bytes_));
    if (chunk_bytes_ > any_expansion_bytes && bytes < chunk_bytes_ / most_expansion)
        damaged("would expand from " + with_commas(bytes) + " bytes to " + with_commas(chunk_bytes_) +
                "; the limit is " + with_commas(most_expansion) + " times");
}

Extent Chain::undo(Extent data, int remaining, Workspace& workspace, uint8_t* to) const {
    int turn = 0;
    for (int i = size_ - 1; i >= remaining; --i) {
        if (filters_[i]->is_checksum()) {
            const uint8_t* from = workspace.stored.view(data.source, data.offset, data.bytes);
            verify(filters_[i]->codec, from, data.bytes);
            data = Extent::of(from, data.bytes - 4);
        } else {
            uint8_t* made = to && i == remaining ? to : workspace.stages[turn++ % 2].reserve_to_fill(room_[i]);
            data = Extent::of(made, undo_one(*filters_[i], data, skipped_, made, room_[i], workspace));
        }
    }
    if (!to) return data;
    expect_chunk_size(data.bytes);
    if (data.source.memory != to)
        std::memcpy(to, workspace.stored.view(data.source, data.offset, data.bytes), data.bytes);
    return Extent::of(to, data.bytes);
}

}  // namespace slabwise
