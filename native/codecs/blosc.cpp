// Blosc's library wants all of a frame in memory, so frames are decoded here, from the bytes of the wanted blocks.
#include "codecs/blosc.h"

#include "base/failure.h"
#include "codecs/frame.h"

namespace slabwise {

using namespace blosc;

void Frame::open_blosc() {
    const uint8_t* header = view(0, header_bytes, 512);
    blosc_.flags = header[2], blosc_.item_bytes = header[3];
    bytes_ = load<int32_t>(header + 4), block_bytes_ = load<int32_t>(header + 8);
    int64_t stored = load<int32_t>(header + 12);
    if (stored < header_bytes || stored > input_.bytes || blosc_.item_bytes == 0 || header[0] != known_version ||
        blosc_.flags & is_extended)
        damaged("is damaged: its Blosc header is invalid");
    input_.bytes = stored;
}

void Frame::outline_blosc(int64_t block, Outline& to) {
    ahead_bytes_ = 0;
    if (blosc_.flags & is_copy) {
        expect_size(input_.bytes - header_bytes, bytes_);
        return void(add_stream(to, {Outline::as_it_is, header_bytes + block * block_bytes_, to.bytes, to.bytes}));
    }
    if (blosc_.starts.empty()) {
        const uint8_t* table = view(header_bytes, 4 * blocks());
        blosc_.starts.resize(blocks());
        std::memcpy(blosc_.starts.data(), table, 4 * blocks());
    }
    auto [count, by_bytes, by_bits, streams, stream_bytes] =
        Block(blosc_.flags, blosc_.item_bytes, to.bytes, block_bytes_);
    expect_size(streams * stream_bytes, to.bytes);
    to.shuffle = by_bytes ? Outline::by_bytes : by_bits ? Outline::by_bits : Outline::none;
    to.element_bytes = blosc_.item_bytes, to.shuffled_bytes = count * blosc_.item_bytes;

    // Threads store their blocks in any order, so the next one's start is only a guess at this one's end.
    int64_t at = blosc_.starts[block], end = block + 1 < blocks() ? blosc_.starts[block + 1] : input_.bytes;
    end = std::min(end, at + to.bytes + 4 * streams);
    for (int64_t stream = 0; stream < streams; ++stream) {
        int64_t length = load<uint32_t>(view(at, 4, end - at));
        int compressor = length == stream_bytes ? Outline::as_it_is : blosc_.flags >> 5;
        at = add_stream(to, {compressor, at + 4, length, stream_bytes});
    }
}

}  // namespace slabwise
