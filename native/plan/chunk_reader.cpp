#include "plan/chunk_reader.h"

#include "base/failure.h"

namespace slabwise {

ChunkReader::ChunkReader(const Read& read, Workspace& workspace, Mapping* mapping)
    : read_(read),
      layout_(read.plan.layout),
      workspace_(workspace),
      joined_(read.source, workspace.tally),
      mapping_(mapping),
      out_(read.out) {
    workspace.stored.forget();
}

template <class Step>
void ChunkReader::naming_the_chunk(Step step) {
    try {
        step();
    } catch (Failure& failure) {
        failure.chunk = key_;
        throw;
    }
}

void ChunkReader::run(const Task& task) {
    bool are_plain = task.parts == 1 && layout_.filters.empty() && layout_.chunk_bytes <= view_bytes;
    naming_the_chunk([&] {
        for (chunk_ = task.first, stop_ = task.stop; chunk_ < stop_; ++chunk_) {
            key_ = read_.describe(chunk_, box_);
            if (box_.narrow(task.part, task.parts)) read_one();
            if (are_plain) read_alike();
        }
    });
    finish();
}

void ChunkReader::read(const Task& task, int64_t chunk, int64_t key, const Box& box, uint8_t* out) {
    chunk_ = chunk, stop_ = task.stop, key_ = key, box_ = box, out_ = out;
    naming_the_chunk([&] { read_one(); });
}

void ChunkReader::finish() {
    naming_the_chunk([&] {
        joined_.flush();
        if (mapping_) mapping_->check();
    });
}

Extent ChunkReader::stored() const {
    const Location& location = read_.locations[chunk_];
    read_.source.check(location.address, location.bytes);
    return {read_.source, location.address, location.bytes};
}

Chain ChunkReader::chain() const {
    return {layout_.filters, uint32_t(read_.locations[chunk_].skipped_filters), layout_.chunk_bytes,
            layout_.spare_bytes(key_)};
}

// Whether a chunk is better read whole, along with its neighbours, than by a system call of its own.
bool ChunkReader::is_small(const Location& location) const {
    return !read_.source.parts && location.bytes <= (layout_.filters.empty() ? FileBytes::usual.gap_bytes : 16 << 10);
}

void ChunkReader::read_with_neighbours() {
    const Location& location = read_.locations[chunk_];
    if (!is_small(location) || workspace_.stored.holds(location.address, location.bytes)) return;
    int64_t end = location.address + location.bytes;
    for (int64_t next = chunk_ + 1; next < stop_ && end - location.address < view_bytes; ++next) {
        const Location& other = read_.locations[next];
        if (other.address < end || other.address - end > FileBytes::usual.gap_bytes || !is_small(other)) break;
        end = other.address + std::max<int64_t>(other.bytes, 0);
    }
    workspace_.stored.view(read_.source, location.address, location.bytes, end);
}

// Whether to put the chunk into the cache. A remote one would cost another transfer.
bool ChunkReader::keeps() const {
    return read_.use_cache && !box_.whole &&
           (read_.source.parts || admission.admits(read_.token, key_, layout_.chunk_bytes));
}

void ChunkReader::read_one() {
    if (const DecodedChunk* held = read_.held ? read_.held[chunk_].get() : nullptr)
        return take(held->bytes.data(), held->shuffled_by);
    if (read_.locations[chunk_].address < 0) {
        FillBytes fill(layout_.fill, workspace_.decoded);
        return gather(box_, fill, read_.transfer, out_);
    }
    Extent chunk = stored();
    Chain chain = this->chain();
    if (chain.size() == 0) {
        chain.expect_chunk_size(chunk.bytes);
        return read_unfiltered(chunk);
    }
    chain.expect_stored_size(chunk.bytes);
    auto kept = read_.cached(key_);
    if (kept) admission.reward(kept->size);
    if (kept && !kept->block_bytes) take(kept->bytes.data(), kept->shuffled_by);
    else if (chain.first().has_blocks() && read_.decodes_single_blocks()) read_blocks(chain, kept);
    else read_whole(chain);
}

// Takes the unfiltered chunks that follow, for as long as they are at hand and read alike. In one short loop the
// processor waits for the memory of many at once.
void ChunkReader::read_alike() {
    constexpr int64_t batch = 256;
    int64_t offsets[batch], positions[batch], bytes = layout_.chunk_bytes;
    const Source& source = read_.source;
    const Location* next = read_.locations + chunk_ + 1;
    Part held = mapping_                ? mapping_->at_hand()
                : source.is_in_memory() ? Part{0, source.size, source.memory}
                                        : workspace_.stored.at_hand();
    auto is_held = [&](const Location& at) {
        return at.bytes == bytes && at.address >= held.start && at.address <= held.stop - bytes;
    };
    const int32_t* numbers = read_.numbers + chunk_;
    int64_t most = std::min(batch, stop_ - chunk_ - 1), count = 0;
    while (count < most && is_held(next[count]) && numbers[count + 1] == numbers[count] + 1) ++count;
    count = read_.plan.alike_after(numbers[0], count, offsets, positions);
    if (!count) return;
    for (int64_t i = 0; i < count; ++i) offsets[i] += next[i].address - held.start;
    read_.transfer.run({count, 0, 1, offsets, positions}, box_.loops, box_.rank, held.bytes + (offsets[0] + box_.from),
                       out_ + (positions[0] + box_.to));
    chunk_ += count;
}

void ChunkReader::read_unfiltered(const Extent& chunk) {
    if (mapping_) {
        MappedBytes decoded(chunk, *mapping_, workspace_.stored);
        return gather(box_, decoded, read_.transfer, out_);
    }
    if (chunk.source.is_in_memory() || is_small(read_.locations[chunk_])) {
        read_with_neighbours();
        return take(workspace_.stored.view(chunk.source, chunk.offset, chunk.bytes), 1);
    }
    FileBytes decoded(chunk, workspace_.stored, joined_);
    gather(box_, decoded, read_.transfer, out_);
}

void ChunkReader::take(const uint8_t* chunk, int64_t shuffled_by) {
    if (shuffled_by == 1) return read_.transfer.run(box_, chunk, out_);
    bool streams = box_.whole && box_.rank > 1 &&
                   read_.transfer.streams(box_.loops[box_.rank - 2], box_.loops[box_.rank - 1]);
    ShuffledBytes decoded(chunk, layout_.chunk_bytes, shuffled_by, workspace_.decoded, streams);
    gather(box_, decoded, read_.transfer, out_);
}

void ChunkReader::read_whole(const Chain& chain) {
    read_with_neighbours();
    int64_t bytes = layout_.chunk_bytes;
    bool defer_shuffle = chain.first().codec == Codec::shuffle && bytes % chain.first().element_bytes == 0;
    int64_t shuffled_by = defer_shuffle ? chain.first().element_bytes : 1;
    workspace_.tally.bytes_decoded += bytes;

    const Loop& line = box_.loops[0];
    if (shuffled_by == 1 && read_.transfer.is_copy() && line.is_run(layout_.item_bytes) && box_.rank == 1 &&
        line.count * layout_.item_bytes == bytes) {
        chain.undo(stored(), defer_shuffle, workspace_, out_ + box_.to);
    } else if (keeps()) {
        auto kept = std::make_shared<DecodedChunk>();
        kept->size = bytes, kept->shuffled_by = shuffled_by;
        chain.undo(stored(), defer_shuffle, workspace_, kept->bytes.carve_to_fill(bytes, workspace_.stock));
        decoded_chunks().put(read_.token, key_, kept, bytes);
        take(kept->bytes.data(), shuffled_by);
    } else {
        Extent decoded = chain.undo(stored(), defer_shuffle, workspace_);
        chain.expect_chunk_size(decoded.bytes);
        take(workspace_.stored.view(decoded.source, decoded.offset, decoded.bytes), shuffled_by);
    }
}

void ChunkReader::read_blocks(const Chain& chain, std::shared_ptr<DecodedChunk> kept) {
    int64_t bytes = layout_.chunk_bytes;
    bool remember_starts = read_.keeps_starts && !box_.whole && bytes >= view_bytes;
    size_t known_starts = 0;
    std::optional<Frame> frame;
    auto open = [&]() -> Frame& {
        if (frame) return *frame;
        read_with_neighbours();
        frame.emplace(chain.first(), chain.undo(stored(), 1, workspace_), bytes, workspace_);
        chain.expect_chunk_size(frame->bytes());
        if (kept && kept->block_bytes != frame->block_bytes()) damaged("changed while being read");
        if (auto known = remember_starts ? block_starts().find(read_.token, key_) : nullptr)
            frame->starts = known->starts;
        known_starts = frame->starts.size();
        return *frame;
    };

    if (!kept) {
        // Keeping pays where a read decodes more than it uses, since the next one is likely to want the rest.
        int64_t side = open().block_bytes();
        bool cache = read_.use_cache && !box_.whole &&
                     (chain.size() > 1 || count_gathered(box_, block_costs(side), read_.transfer, side) >
                                              box_.elements() * layout_.item_bytes / 4 * 5) &&
                     keeps();
        if (cache || !box_.ascends()) {
            kept = std::make_shared<DecodedChunk>();
            kept->size = bytes, kept->block_bytes = side;
            kept->bytes.reserve(bytes);
            kept->present.resize(frame->blocks());
            // Another thread may have begun the same chunk.
            auto shared = cache ? decoded_chunks().put(read_.token, key_, kept, bytes, false) : kept;
            if (shared->size == bytes && shared->block_bytes == side) kept = shared;
        }
    }
    if (kept) {
        KeptBlockBytes decoded(*kept, open, workspace_.tally);
        gather(box_, decoded, read_.transfer, out_);
    } else {
        BlockBytes decoded(*frame, workspace_);
        gather(box_, decoded, read_.transfer, out_);
    }
    if (remember_starts && frame && frame->starts.size() > known_starts + 8) {
        int64_t weight = frame->starts.capacity() * sizeof(int64_t);
        BlockStarts found{frame->block_bytes(), std::move(frame->starts)};
        block_starts().put(read_.token, key_, std::make_shared<BlockStarts>(std::move(found)), weight);
    }
}

Tally ChunkReader::measure(int64_t chunk) {
    const Location& location = read_.locations[chunk_ = chunk];
    if (location.address < 0) return {};
    key_ = read_.describe(chunk, box_);
    Chain chain = this->chain();
    Tally cost{location.bytes, chain.size() ? layout_.chunk_bytes : 0};
    naming_the_chunk([&] {
        Extent extent = stored();
        if (chain.size() == 0 && !is_small(location)) {
            cost.bytes_read = count_gathered(box_, FileBytes::usual, read_.transfer, 1);
        } else if (chain.size() && chain.first().has_blocks() && !box_.whole) {
            chain.expect_stored_size(extent.bytes);
            int64_t side = Frame(chain.first(), chain.undo(extent, 1, workspace_), layout_.chunk_bytes, workspace_)
                               .block_bytes();
            cost.bytes_decoded =
                std::min(cost.bytes_decoded, count_gathered(box_, block_costs(side), read_.transfer, side));
        }
    });
    return cost;
}

void Stretches::add(int64_t start, int64_t stop) {
    if (!ends.empty() && start >= ends[ends.size() - 2] && start - ends.back() <= max_gap_bytes) {
        ends.back() = std::max(ends.back(), stop);
    } else {
        if (int64_t(ends.size()) == 2 * most) throw TooMany{};
        ends.insert(ends.end(), {start, stop});
    }
}

std::shared_ptr<DecodedChunk> ChunkReader::list(int64_t chunk, Stretches& stretches) {
    key_ = read_.describe(chunk_ = chunk, box_);
    return list_box(stretches, false);
}

void ChunkReader::foresee(const Task& task, Stretches& stretches) {
    for (chunk_ = task.first; chunk_ < task.stop; ++chunk_) {
        key_ = read_.describe(chunk_, box_);
        if (box_.narrow(task.part, task.parts)) list_box(stretches, true);
    }
}

// The chunk's header and the blocks that the box needs. Those whose starts are unknown are taken to be equally long.
void ChunkReader::guess_blocks(const Extent& chunk, Stretches& stretches) const {
    int64_t start = 0, last = box_.last_from() + layout_.item_bytes;
    auto stop = int64_t(__int128(chunk.bytes) * last / layout_.chunk_bytes);
    if (auto known = box_.whole || !box_.ascends() ? nullptr : block_starts().find(read_.token, key_)) {
        auto& [block_bytes, starts] = *known;
        int64_t furthest = starts.size() - 1, past = ceil_div(last, block_bytes);
        start = std::min(starts[std::min(box_.from / block_bytes, furthest)], chunk.bytes);
        double beyond = double(std::max<int64_t>(past - furthest, 0)) * double(starts.back()) / double(furthest);
        stop = starts[std::min(past, furthest)] + int64_t(std::min(beyond, double(chunk.bytes)));
        stretches.add(chunk.offset, chunk.offset + starts[0]);
    }
    stretches.add(chunk.offset + start, chunk.offset + std::clamp(stop, start, chunk.bytes));
}

// With `guess`, it leaves out the blocks that are probably not needed.
std::shared_ptr<DecodedChunk> ChunkReader::list_box(Stretches& stretches, bool guess) {
    const Location& location = read_.locations[chunk_];
    if (location.address < 0) return nullptr;
    Chain chain = this->chain();
    if (auto kept = chain.size() ? read_.cached(key_) : nullptr; kept && (guess || !kept->block_bytes)) return kept;
    naming_the_chunk([&] {
        Extent extent = stored();
        if (chain.size() == 0) chain.expect_chunk_size(extent.bytes);
        if (guess && chain.size() == 1 && chain.first().has_blocks() && chain.first().codec != Codec::blosc)
            return guess_blocks(extent, stretches);
        if (chain.size() || is_small(location)) return stretches.add(extent.offset, extent.offset + extent.bytes);
        auto note = [&](int64_t start, int64_t stop) { stretches.add(extent.offset + start, extent.offset + stop); };
        ListingBytes decoded(note);
        gather(box_, decoded, read_.transfer, nullptr);
    });
    return nullptr;
}

}  // namespace slabwise
