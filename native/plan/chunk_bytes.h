// The ways in which a chunk's bytes become available in part.
#pragma once

#include <optional>

#include "store/mapping.h"
#include "codecs/frame.h"
#include "codecs/transpose.h"
#include "plan/caches.h"
#include "copy/gather.h"

namespace slabwise {

// Reads that continue each other in both the file and the result become one system call.
class JoinedReads {
public:
    JoinedReads(const Source& source, Tally& tally) : source_(source), tally_(tally) {}

    void add(int64_t offset, int64_t bytes, uint8_t* to) {
        if (offset != offset_ + bytes_ || to != to_ + bytes_) {
            flush();
            offset_ = offset, to_ = to;
        }
        bytes_ += bytes;
    }

    void flush() {
        if (bytes_) source_.read(offset_, bytes_, to_);
        tally_.bytes_read += bytes_;
        bytes_ = 0;
    }

private:
    const Source& source_;
    Tally& tally_;
    int64_t offset_ = 0, bytes_ = 0;
    uint8_t* to_ = nullptr;
};

// An unfiltered chunk in a file.
class FileBytes final : public ChunkBytes {
public:
    static constexpr Costs usual{3 << 10, 8 << 10};  // one system call takes as long as copying about 3 KiB

    FileBytes(const Extent& chunk, Window& window, JoinedReads& reads)
        : ChunkBytes(usual), chunk_(chunk), window_(window), reads_(reads) {}

    const uint8_t* view(int64_t start, int64_t stop) override {
        return window_.view(chunk_.source, chunk_.offset + start, stop - start);
    }

    void copy(int64_t start, int64_t stop, uint8_t* to) override {
        reads_.add(chunk_.offset + start, stop - start, to);
    }

private:
    const Extent& chunk_;
    Window& window_;
    JoinedReads& reads_;
};

// Notes the ranges that a FileBytes would be asked for.
template <class Note>
class ListingBytes final : public ChunkBytes {
public:
    explicit ListingBytes(Note note) : ChunkBytes(FileBytes::usual), note_(note) {}

    const uint8_t* view(int64_t start, int64_t stop) override { return note_(start, stop), nullptr; }
    void copy(int64_t start, int64_t stop, uint8_t*) override { note_(start, stop); }

private:
    Note note_;
};

// An unfiltered chunk in a mapped file.
class MappedBytes final : public ChunkBytes {
public:
    MappedBytes(const Extent& chunk, Mapping& mapping, Window& window)
        : ChunkBytes({view_bytes, INT64_MAX}), chunk_(chunk), mapping_(mapping), window_(window) {}

    const uint8_t* view(int64_t start, int64_t stop) override {
        const uint8_t* mapped = mapping_.view(chunk_.offset + start, stop - start);
        return mapped ? mapped : window_.view(chunk_.source, chunk_.offset + start, stop - start);
    }

    void copy(int64_t start, int64_t stop, uint8_t* to) override { std::memcpy(to, view(start, stop), stop - start); }

private:
    const Extent& chunk_;
    Mapping& mapping_;
    Window& window_;
};

// A chunk in memory that is still byte-shuffled.
class ShuffledBytes final : public ChunkBytes {
public:
    // Rows that are to be streamed take the way through a view.
    ShuffledBytes(const uint8_t* planes, int64_t bytes, int64_t element_bytes, Scratch& scratch, bool streams)
        : ChunkBytes({32 * element_bytes, streams ? view_bytes : 64 * element_bytes}),
          planes_(planes),
          size_(element_bytes),
          count_(bytes / element_bytes),
          scratch_(scratch) {}

    const uint8_t* view(int64_t start, int64_t stop) override {
        int64_t first = start / size_, count = ceil_div(stop, size_) - first;
        uint8_t* elements = scratch_.reserve(std::max(count * size_, view_bytes));
        unshuffle_bytes(planes_ + first, count_, size_, count, elements);
        return elements + start % size_;
    }

    void copy(int64_t start, int64_t stop, uint8_t* to) override {
        if (start % size_ || stop % size_) std::memcpy(to, view(start, stop), stop - start);
        else unshuffle_bytes(planes_ + start / size_, count_, size_, (stop - start) / size_, to);
    }

private:
    const uint8_t* planes_;
    int64_t size_, count_;
    Scratch& scratch_;
};

inline ChunkBytes::Costs block_costs(int64_t block_bytes) { return {block_bytes - 1, 4 * block_bytes}; }

// A chunk of blocks, read from front to back, of which only the latest are at hand.
class BlockBytes final : public ChunkBytes {
public:
    BlockBytes(Frame& frame, Workspace& workspace)
        : ChunkBytes(block_costs(frame.block_bytes())),
          frame_(frame),
          side_(frame.block_bytes()),
          workspace_(workspace) {}

    const uint8_t* view(int64_t start, int64_t stop) override {
        int64_t first = start / side_, end = ceil_div(stop, side_);
        Scratch& held = workspace_.decoded;
        if (first < first_ || end > end_) {
            int64_t bytes = (end - first) * side_;
            int64_t reused = first >= first_ && first < end_ && bytes <= held.capacity() ? end_ - first : 0;
            held.reserve(std::max(bytes, std::min(frame_.blocks() * side_, view_bytes + 2 * side_)));
            if (reused) std::memmove(held.data(), held.data() + (first - first_) * side_, reused * side_);
            decode(first + reused, end, held.data() + reused * side_);
            first_ = first, end_ = end;
        }
        return held.data() + (start - first_ * side_);
    }

    void copy(int64_t start, int64_t stop, uint8_t* to) override {
        int64_t first = ceil_div(start, side_), end = stop == frame_.bytes() ? frame_.blocks() : stop / side_;
        if (first >= end) return void(std::memcpy(to, view(start, stop), stop - start));
        int64_t head = first * side_ - start, tail = stop - end * side_;
        if (head) std::memcpy(to, view(start, start + head), head);
        decode(first, end, to + head);
        if (tail > 0) std::memcpy(to + (stop - tail - start), view(stop - tail, stop), tail);
    }

private:
    void decode(int64_t first, int64_t end, uint8_t* to) {
        frame_.decode(first, end, to);
        workspace_.tally.bytes_decoded += std::min(frame_.bytes(), end * side_) - first * side_;
    }

    Frame& frame_;
    int64_t side_, first_ = 0, end_ = 0;
    Workspace& workspace_;
};

// A chunk of blocks that keeps every block it decodes. `open` gives its Frame, and is called only if one is missing.
template <class Open>
class KeptBlockBytes final : public ChunkBytes {
public:
    KeptBlockBytes(DecodedChunk& chunk, Open open, Tally& tally)
        : ChunkBytes({chunk.block_bytes - 1, INT64_MAX}),
          chunk_(chunk),
          lock_(chunk.mutex),
          open_(open),
          tally_(tally) {}

    const uint8_t* view(int64_t start, int64_t stop) override {
        int64_t side = chunk_.block_bytes;
        for (int64_t block = start / side; block * side < stop; ++block) {
            if (chunk_.present[block]) continue;
            open_().decode(block, block + 1, chunk_.bytes.data() + block * side);
            tally_.bytes_decoded += std::min(side, chunk_.size - block * side);
            chunk_.present[block] = true;
        }
        return chunk_.bytes.data() + start;
    }

    void copy(int64_t start, int64_t stop, uint8_t* to) override { std::memcpy(to, view(start, stop), stop - start); }

private:
    DecodedChunk& chunk_;
    std::lock_guard<std::mutex> lock_;
    Open open_;
    Tally& tally_;
};

// An unwritten chunk: the fill value, over and over.
class FillBytes final : public ChunkBytes {
public:
    FillBytes(const std::string& fill, Scratch& scratch) : ChunkBytes({256, 1024}), fill_(fill), scratch_(scratch) {}

    const uint8_t* view(int64_t start, int64_t stop) override {
        uint8_t* bytes = scratch_.reserve(std::max(stop - start, view_bytes));
        copy(start, stop, bytes);
        return bytes;
    }

    void copy(int64_t start, int64_t stop, uint8_t* to) override {
        int64_t bytes = stop - start, period = fill_.size();
        if (period == 0) return void(std::memset(to, 0, bytes));
        int64_t done = std::min(bytes, period);
        for (int64_t i = 0; i < done; ++i) to[i] = fill_[(start + i) % period];
        for (; done < bytes; done *= 2) std::memcpy(to + done, to, std::min(done, bytes - done));
    }

private:
    const std::string& fill_;
    Scratch& scratch_;
};

}  // namespace slabwise
