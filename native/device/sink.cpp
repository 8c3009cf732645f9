#include "device/sink.h"

#include "device/decoding.h"

namespace slabwise::device {
namespace {

// Adds one task's chunks to the staging slots.
class Sender {
public:
    Sender(Staging& staging, const Read& read, ChunkReader& reader, Workspace& workspace)
        : staging_(staging),
          read_(read),
          layout_(read.plan.layout),
          reader_(reader),
          workspace_(workspace),
          lease_(staging),
          complete_([&reader] { reader.finish(); }) {}

    void run(const Task& task, const Transfer& after_host) {
        const bool can_transfer = staging_.driver.casts || !read_.transfer.from_kind;
        Box box;
        for (int64_t chunk = task.first; chunk < task.stop; ++chunk) {
            const Location& location = read_.locations[chunk];
            Job job{read_.transfer, read_.destination.item, read_.describe(chunk, box),
                    layout_.objects ? location.object : -1};
            if (!box.narrow(task.part, task.parts)) continue;
            const bool is_held = read_.held && read_.held[chunk];
            if (can_transfer && !is_held && (location.address < 0 ? fill(job, box) : decode(job, box, location)))
                continue;
            job.transfer = after_host;
            staging_.for_each_part(box, after_host.from_bytes, true, [&](const Box& part) {
                add_packed(lease_, job, read_.destination.buffer, part, complete_, [&](uint8_t* to) {
                    reader_.read(task, chunk, job.chunk, packed_into(part, after_host.from_bytes, in_order_), to);
                });
            });
        }
        reader_.finish();
    }

private:
    bool fill(const Job& job, const Box& box) {
        const int64_t bytes = layout_.item_bytes;
        if (int64_t(layout_.fill.size()) > bytes || bytes + Slot::table_bytes(box) > staging_.sizes.slot_bytes / 2)
            return false;
        const Buffer result = read_.destination.buffer;
        staging_.for_each_part(box, bytes, false, [&](const Box& part) {
            auto fits = [&](Slot& slot) {
                return slot.accepts(result, false) && slot.has_room(bytes + Slot::table_bytes(part));
            };
            Slot& slot = lease_.slot_that(fits, complete_);
            int64_t at = slot.reserve(bytes);
            std::memset(slot.on_host(at), 0, bytes);
            std::memcpy(slot.on_host(at), layout_.fill.data(), layout_.fill.size());
            slot.moved_bytes += bytes;
            slot.begin(job, result), slot.add_store({Origin::repeated, at}, part);
        });
        return true;
    }

    bool decode(const Job& job, const Box& box, const Location& location) try {
        if (!staging_.decodes || layout_.spare_bytes(job.chunk)) return false;
        read_.source.check(location.address, location.bytes);
        Chain chain(layout_.filters, uint32_t(location.skipped_filters), layout_.chunk_bytes);
        if (!chain.size()) return false;
        chain.expect_stored_size(location.bytes);
        StoredChunk chunk{{read_.source, location.address, location.bytes}, chain, layout_.chunk_bytes};
        return add_stored(lease_, job, read_.destination.buffer, box, chunk, workspace_, complete_);
    } catch (Failure& failure) {
        if (failure.chunk < 0) failure.chunk = job.chunk;
        throw;
    }

    Staging& staging_;
    const Read& read_;
    const Layout& layout_;
    ChunkReader& reader_;
    Workspace& workspace_;
    Staging::Lease lease_;
    const std::function<void()> complete_;
    std::vector<int64_t> in_order_;
};

}  // namespace

void DeviceSink::take(const Read& read, const Ranges*, Budget budget) {
    Read on_host = read;
    Transfer after_host(read.transfer.to_bytes);
    if (widens_on(staging_.driver, read.transfer))
        after_host = read.transfer, on_host.transfer = Transfer(read.transfer.from_bytes);
    run_read(on_host, budget, !staging_.decodes, [&](ChunkReader& reader, Workspace& workspace, const Task& task) {
        Sender(staging_, read, reader, workspace).run(task, after_host);
    });
}

}  // namespace slabwise::device
