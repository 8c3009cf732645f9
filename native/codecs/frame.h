// Chunks that consist of independent blocks: bitshuffle, Blosc, and HDF5's LZ4 filter.
#pragma once

#include <algorithm>
#include <vector>

#include "codecs/blosc.h"
#include "codecs/filter.h"

namespace slabwise {

// How one block is stored: as streams that decode end to end, into bytes that may still be shuffled.
struct Outline {
    enum Shuffle { none, by_bytes, by_bits };
    static constexpr int as_it_is = -1;
    struct Stream {
        int compressor;  // one of Blosc's, or `as_it_is`
        int64_t offset, bytes, decoded_bytes;
    };

    int64_t bytes;
    Shuffle shuffle = none;
    int64_t element_bytes = 1, shuffled_bytes = 0;  // any further bytes follow unchanged
    int stream_count = 0;
    Stream streams[blosc::most_streams];

    const Stream* begin() const { return streams; }
    const Stream* end() const { return streams + stream_count; }
};

class Frame {
public:
    // Reads the header. The frame may decode to at most `room` bytes.
    Frame(const Filter& filter, const Extent& input, int64_t room, Workspace& workspace);

    int64_t bytes() const { return bytes_; }
    int64_t block_bytes() const { return block_bytes_; }
    int64_t blocks() const { return ceil_div(bytes_, block_bytes_); }

    // Writes blocks [first, stop) to `to`, which stands for the start of block `first`.
    void decode(int64_t first, int64_t stop, uint8_t* to);

    // The outline's streams are checked to lie within the frame. The blocks up to `stop` are read ahead.
    void outline(int64_t block, int64_t stop, Outline& to);

    // Where the blocks begin, as far as known. Each block's length precedes it, so finding one means passing all
    // before it; a caller may carry this from one Frame to the next.
    std::vector<int64_t> starts;

private:
    static void expect_size(int64_t made, int64_t wanted);
    const uint8_t* view(int64_t offset, int64_t bytes, int64_t ahead_bytes = 0);
    int64_t start_of(int64_t block);
    int64_t length_at(int64_t offset, int64_t ahead_bytes);
    void open_blosc();
    void outline_blosc(int64_t block, Outline& to);
    int64_t add_stream(Outline& to, const Outline::Stream& stream);
    void undo(const Outline::Stream& stream, uint8_t* to, const uint8_t* writable_end);

    Filter filter_;
    Extent input_;
    Workspace& workspace_;
    int64_t bytes_, block_bytes_, usual_bytes_, ahead_bytes_ = 0;
    struct {
        int flags, item_bytes;
        std::vector<uint32_t> starts;
    } blosc_{};
};

}  // namespace slabwise
