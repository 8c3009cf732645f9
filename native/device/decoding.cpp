#include "device/decoding.h"

#include "codecs/frame.h"

namespace slabwise::device {
namespace {

constexpr int64_t largest_chunk_bytes = 1 << 28;  // the kernels count in 32 bits
constexpr int64_t copied_per_group = 16 << 10;

// What the kernels undo of a chain. The host verifies the checksums that follow.
struct Steps {
    explicit Steps(const Chain& chain) : count(chain.size()) {
        while (count && chain[count - 1].is_checksum()) --count;
        bool is_shuffled = count && chain[0].codec == Codec::shuffle;
        shuffled_by = is_shuffled ? chain[0].element_bytes : 1;
        compressor = count > is_shuffled ? &chain[count - 1] : nullptr;
        are_known = count <= is_shuffled + 1 && (!compressor || has_kernel(compressor->codec));
    }

    static bool has_kernel(Codec codec) {
        for (Codec known : {Codec::gzip, Codec::gzip_member, Codec::deflate, Codec::lz4, Codec::lz4_block, Codec::blosc,
                            Codec::bitshuffle, Codec::bitshuffle_lz4})
            if (codec == known) return true;
        return false;
    }

    int count;
    int64_t shuffled_by;
    const Filter* compressor;
    bool are_known;
};

// A place on the device: in the staging memory, or in the result.
struct Place {
    int64_t offset;
    bool is_in_result;

    Place plus(int64_t bytes) const { return {offset + bytes, is_in_result}; }
};

// Each step returns false if the host has to decode the chunk instead.
class Planner {
public:
    Planner(Slot& slot, const Job& job, Buffer result, const Box& box, int64_t chunk_bytes)
        : slot_(slot), job_(job), result_(result), box_(box), chunk_bytes_(chunk_bytes) {}

    bool plan(const Steps& steps, int64_t at, int64_t bytes, Workspace& workspace) {
        origin_ = {Origin::as_in_box, at, steps.shuffled_by, steps.shuffled_by > 1 ? chunk_bytes_ : 0, chunk_bytes_};
        bool is_planned = !steps.compressor                ? bytes == chunk_bytes_
                          : steps.compressor->has_blocks() ? frame(*steps.compressor, at, bytes, workspace)
                                                           : stream(steps.compressor->codec, at, bytes);
        if (!is_planned || !slot_.has_room(Slot::table_bytes(box_))) return false;
        if (!output_.is_in_result) slot_.add_store(origin_, box_);
        return true;
    }

private:
    // For the decoded bytes from `first` up to `stop`. Those that the box takes as they are go straight to the result.
    bool place_output(int64_t first, int64_t stop) {
        const Transfer& transfer = job_.transfer;
        if (origin_.shuffled_by == 1 && transfer.is_copy() && box_.from == first &&
            is_one_run(box_, transfer.from_bytes, transfer.to_bytes) &&
            box_.elements() * transfer.from_bytes == stop - first)
            return output_ = {box_.to - first, true}, true;
        if (!slot_.has_room(0, stop - first + 32)) return false;
        origin_.offset = slot_.reserve_scratch(stop - first + first % 16) + first % 16 - first;
        return output_ = {origin_.offset, false}, true;
    }

    bool add(Kernel kernel, int64_t from, int64_t from_bytes, Place to, int64_t to_bytes, int64_t detail) {
        if (!slot_.has_room(sizeof(Block))) return false;
        slot_.add_block(kernel, {from, to.offset, int(from_bytes), int(to_bytes), int(detail), 0, to.is_in_result});
        return true;
    }

    bool add_zlib(int64_t at, int64_t bytes, Place to, int64_t to_bytes) {
        const uint8_t* header = slot_.on_host(at);
        return bytes >= 2 && (header[0] & 0x8F) == 8 && (header[0] << 8 | header[1]) % 31 == 0 && !(header[1] & 0x20) &&
               add(inflate, at + 2, bytes - 2, to, to_bytes, ZLIB_STREAM);
    }

    bool add_stream(const Outline::Stream& stream, int64_t frame_start, Place to) {
        auto [compressor, offset, bytes, decoded_bytes] = stream;
        const int64_t at = frame_start + offset;
        if (compressor == blosc::lz4) return add(lz4, at, bytes, to, decoded_bytes, LZ4_STREAM);
        if (compressor == blosc::zlib) return add_zlib(at, bytes, to, decoded_bytes);
        for (int64_t done = 0, step; compressor == Outline::as_it_is && done < bytes; done += step) {
            step = std::min(copied_per_group, bytes - done);
            if (!add(lz4, at + done, step, to.plus(done), step, AS_IT_IS)) return false;
        }
        return compressor == Outline::as_it_is;
    }

    bool stream(Codec codec, int64_t at, int64_t bytes) {
        if (!place_output(0, chunk_bytes_)) return false;
        const uint8_t* header = slot_.on_host(at);
        switch (codec) {
            case Codec::gzip: return add_zlib(at, bytes, output_, chunk_bytes_);
            case Codec::deflate: return add(inflate, at, bytes, output_, chunk_bytes_, RAW_DEFLATE);
            case Codec::gzip_member:  // with no optional field
                return bytes >= 10 && load<uint32_t>(header) == 0x088B1F &&
                       add(inflate, at + 10, bytes - 10, output_, chunk_bytes_, GZIP_STREAM);
            default:
                return bytes >= 4 && load<uint32_t>(header) == chunk_bytes_ &&
                       add(lz4, at + 4, bytes - 4, output_, chunk_bytes_, LZ4_STREAM);
        }
    }

    bool frame(const Filter& filter, int64_t at, int64_t bytes, Workspace& workspace) {
        Frame frame(filter, Extent::of(slot_.on_host(at), bytes), chunk_bytes_, workspace);
        if (frame.bytes() != chunk_bytes_) return false;
        const int64_t side = frame.block_bytes(), item_bytes = job_.transfer.from_bytes;
        const bool takes_all = origin_.shuffled_by > 1;
        const int64_t first = takes_all ? 0 : box_.from / side;
        const int64_t stop = takes_all ? frame.blocks() : ceil_div(box_.last_from() + item_bytes, side);
        Outline outline;
        for (int64_t number = first; number < stop; ++number) {
            frame.outline(number, stop, outline);
            if (number == first && outline.shuffle == Outline::by_bytes) {  // then all blocks are shuffled so
                if (takes_all || (frame.blocks() > 1 && side % item_bytes)) return false;
                origin_.shuffled_by = outline.element_bytes, origin_.block_bytes = side;
            }
            if (number == first && !place_output(first * side, std::min(stop * side, chunk_bytes_))) return false;
            if (!block(outline, at, output_.plus(number * side))) return false;
        }
        return true;
    }

    bool block(const Outline& outline, int64_t at, Place to) {
        const Outline::Stream& first = outline.streams[0];
        const int64_t size = outline.element_bytes, shuffled = outline.shuffled_bytes;
        if (outline.shuffle != Outline::by_bits) return streams(outline, at, to);
        int64_t alignment = to.offset + slot_.driver.start_of(to.is_in_result ? result_ : slot_.stage);
        if (first.compressor == blosc::lz4 && first.decoded_bytes == shuffled && shuffled <= LOCAL_BLOCK_BYTES &&
            8 % size == 0 && alignment % 8 == 0)
            return add(bitshuffle_lz4, at + first.offset, first.bytes, to, shuffled, size) &&
                   (outline.stream_count == 1 || add_stream(outline.streams[1], at, to.plus(shuffled)));
        int64_t rows = at + first.offset;
        if (outline.stream_count > 1 || first.compressor != Outline::as_it_is) {
            if (!slot_.has_room(0, outline.bytes + 16)) return false;
            rows = slot_.reserve_scratch(outline.bytes);
            if (!streams(outline, at, {rows, false})) return false;
        }
        return add(unshuffle_bits, rows, shuffled, to, outline.bytes, size);
    }

    bool streams(const Outline& outline, int64_t at, Place to) {
        for (const Outline::Stream& stream : outline) {
            if (!add_stream(stream, at, to)) return false;
            to = to.plus(stream.decoded_bytes);
        }
        return true;
    }

    Slot& slot_;
    const Job& job_;
    const Buffer result_;
    const Box& box_;
    const int64_t chunk_bytes_;
    Origin origin_{};
    Place output_{0, false};
};

}  // namespace

std::optional<std::string> kernel_for(const std::vector<Filter>& filters, int64_t chunk_bytes) {
    if (filters.empty()) return "store";
    const Chain chain(filters, 0, chunk_bytes);
    const Steps steps(chain);
    if (!steps.are_known || chunk_bytes > largest_chunk_bytes) return std::nullopt;
    if (!steps.compressor || steps.compressor->codec == Codec::bitshuffle) return "shuffle";
    switch (steps.compressor->codec) {
        case Codec::bitshuffle_lz4: return "blocks";
        case Codec::lz4:
        case Codec::lz4_block: return "lz4";
        case Codec::blosc:
            if (steps.compressor->block_elements == blosc::lz4) return "lz4";
            if (steps.compressor->block_elements != blosc::zlib) return std::nullopt;
            [[fallthrough]];
        default: return "deflate";
    }
}

bool add_stored(Staging::Lease& lease, const Job& job, Buffer result, const Box& box, const StoredChunk& chunk,
                Workspace& workspace, const std::function<void()>& complete) {
    const Steps steps(chunk.chain);
    const Extent& stored = chunk.stored;
    if (!steps.count || !steps.are_known || chunk.bytes > largest_chunk_bytes ||
        box.elements() * job.transfer.from_bytes > largest_chunk_bytes)
        return false;
    const int64_t needed = stored.bytes + Slot::table_bytes(box), usual_tables = chunk.bytes / 128;
    auto attempt = [&](Slot& slot) {
        if (!slot.has_room(needed)) return false;
        struct Undoing {
            Slot& slot;
            Slot::Mark mark = slot.mark();
            bool is_kept = false;
            ~Undoing() {
                if (!is_kept) slot.go_back(mark);
            }
        } undoing{slot};
        int64_t at = slot.reserve(stored.bytes);
        stored.source.read(stored.offset, stored.bytes, slot.on_host(at));
        workspace.tally.bytes_read += stored.bytes, slot.moved_bytes += stored.bytes;
        int64_t bytes = chunk.chain.undo(Extent::of(slot.on_host(at), stored.bytes), steps.count, workspace).bytes;
        slot.begin(job, result);
        return undoing.is_kept = Planner(slot, job, result, box, chunk.bytes).plan(steps, at, bytes, workspace);
    };
    auto fits = [&](Slot& slot) {
        return slot.accepts(result, false) && slot.has_room(needed + usual_tables, chunk.bytes + 32);
    };
    Slot& slot = lease.slot_that(fits, complete);
    if (attempt(slot)) return true;
    // The chunk may have needed more room than usual.
    return slot.has_kernel_work() && attempt(lease.slot_that([](Slot&) { return false; }, complete));
}

}  // namespace slabwise::device
