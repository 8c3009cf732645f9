#include "codecs/chain.h"

#include "base/failure.h"
#include "codecs/checksums.h"
#include "codecs/frame.h"
#include "codecs/transpose.h"

namespace slabwise {
namespace {

int64_t largest_output(Codec codec, int64_t bytes) {
    if (codec == Codec::shuffle || codec == Codec::bitshuffle) return bytes;
    if (codec == Codec::fletcher32) return bytes + 4;
    return std::min<int64_t>(2 * bytes + 1024, INT64_MAX / 4);  // tiny blocks can nearly double their input
}

void verify_fletcher32(const uint8_t* data, int64_t bytes) {
    if (bytes < 4) damaged("is damaged: it is too short to hold its checksum");
    uint32_t stored = load<uint32_t>(data + bytes - 4), sum = fletcher32(data, bytes - 4);
    uint32_t before_1_6_3 = (sum & 0x00FF00FF) << 8 | (sum >> 8 & 0x00FF00FF);  // old libhdf5 swapped the bytes
    if (stored != sum && stored != before_1_6_3) damaged("is damaged: its Fletcher-32 checksum is wrong");
}

int64_t unshuffle(const uint8_t* from, int64_t bytes, int64_t size, uint8_t* to, int64_t room) {
    if (bytes > room) damaged("is damaged: it decodes past the chunk's size");
    int64_t count = bytes / size;
    if (count) unshuffle_bytes(from, count, size, count, to);
    std::memcpy(to + count * size, from + count * size, bytes % size);
    return bytes;
}

int64_t undo_one(const Filter& filter, const Extent& input, uint8_t* to, int64_t room, Workspace& workspace) {
    if (filter.has_blocks()) {
        Frame frame(filter, input, room, workspace);
        frame.decode(0, frame.blocks(), to);
        return frame.bytes();
    }
    const uint8_t* from = workspace.stored.view(input.source, input.offset, input.bytes);
    switch (filter.codec) {
        case Codec::gzip: return workspace.decoders.zlib(from, input.bytes, to, room);
        case Codec::zstd: return workspace.decoders.zstd(from, input.bytes, to, room);
        case Codec::lzf: return Decoders::lzf(from, input.bytes, to, room);
        default: return unshuffle(from, input.bytes, filter.element_bytes, to, room);
    }
}

}  // namespace

Chain::Chain(const std::vector<Filter>& filters, uint32_t skipped, int64_t chunk_bytes) : chunk_bytes_(chunk_bytes) {
    for (size_t i = 0; i < filters.size(); ++i) {
        if (skipped >> i & 1) continue;
        room_[size_] = size_ ? largest_output(filters_[size_ - 1]->codec, room_[size_ - 1]) : chunk_bytes;
        filters_[size_++] = &filters[i];
    }
}

void Chain::expect_chunk_size(int64_t bytes) const {
    if (bytes != chunk_bytes_)
        damaged("is damaged: it holds " + with_commas(bytes) + " bytes instead of " + with_commas(chunk_bytes_));
}

Extent Chain::undo(Extent data, int remaining, Workspace& workspace, uint8_t* to) const {
    int turn = 0;
    for (int i = size_ - 1; i >= remaining; --i) {
        if (filters_[i]->codec == Codec::fletcher32) {
            const uint8_t* from = workspace.stored.view(data.source, data.offset, data.bytes);
            verify_fletcher32(from, data.bytes);
            data = Extent::of(from, data.bytes - 4);
        } else {
            uint8_t* made = to && i == remaining ? to : workspace.stages[turn++ % 2].reserve_to_fill(room_[i]);
            data = Extent::of(made, undo_one(*filters_[i], data, made, room_[i], workspace));
        }
    }
    if (!to) return data;
    expect_chunk_size(data.bytes);
    if (data.source.memory != to) std::memcpy(to, workspace.stored.view(data.source, data.offset, data.bytes), data.bytes);
    return Extent::of(to, data.bytes);
}

}  // namespace slabwise
