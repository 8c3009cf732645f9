#include "plan/objects.h"

#include <algorithm>
#include <system_error>

#include "base/per_process.h"
#include "codecs/checksums.h"

namespace slabwise {
namespace {

auto& tables() { return PerProcess<Lru<const Scratch, 32 << 20>>::get(); }

}  // namespace

int64_t Objects::table_offset(int64_t size) const {
    if (size < table_bytes) damaged("is damaged: its shard is too short to hold an index. Was it copied in full?");
    return is_table_last ? size - table_bytes : 0;
}

void Objects::check_table(const uint8_t* table) const {
    int64_t entries_bytes = table_bytes / 16 * 16;
    if (entries_bytes < table_bytes && crc32c(table, entries_bytes) != load<uint32_t>(table + entries_bytes))
        damaged("is damaged: the CRC-32C checksum of its shard's index is wrong");
}

void Objects::resolve(Location* locations, int64_t count, int64_t size, const uint8_t* table) const {
    if (size < 0 && !may_be_absent) damaged("is in an object that is missing");
    for (Location* at = locations; at != locations + count; ++at) {
        if (size >= 0 && at->bytes >= 0) continue;
        uint64_t offset = 0, bytes = size;
        if (size >= 0 && at->bytes != whole_object) {
            require(table && at->address < table_bytes / 16, "no such entry");
            offset = load<uint64_t>(table + 16 * at->address), bytes = load<uint64_t>(table + 16 * at->address + 8);
        }
        if (size < 0 || (offset == UINT64_MAX && bytes == UINT64_MAX)) {
            *at = unwritten;
            continue;
        }
        if (offset > uint64_t(size) || bytes > size - offset)
            damaged("is damaged: the index of its shard points past the shard's end");
        if (bytes == 0) damaged("is damaged: it is empty. Was it written or copied in full?");
        if (bytes > uint64_t(most_stored_bytes))
            damaged("is damaged: it is stored in over " + with_commas(most_stored_bytes) +
                    " bytes, which is too many for its shape");
        at->address = int64_t(offset), at->bytes = int64_t(bytes);
    }
}

GridObjects::GridObjects(const Layout& layout, std::vector<int64_t> chunks, std::string prefix, std::string separator,
                         int64_t table_bytes_)
    : prefix(std::move(prefix)), axes_(chunks.size()), steps_(chunks.size()), separator_(std::move(separator)) {
    require(chunks.size() == layout.shape.size(), "the objects do not match the array");
    table_bytes = table_bytes_, may_be_absent = true;
    int64_t count = 1, entries = 1, side;
    for (int axis = layout.rank() - 1; axis >= 0; --axis) {
        axes_[axis] = {layout.key_steps[axis], chunks[axis], steps_[axis] = count, entries};
        require(chunks[axis] > 0 && !__builtin_mul_overflow(chunks[axis], layout.chunk_shape[axis], &side) &&
                    !__builtin_mul_overflow(entries, chunks[axis], &entries),
                "impossible objects");
        count *= ceil_div(layout.shape[axis], side);
    }
    if (layout.fortran) std::reverse(axes_.begin(), axes_.end());
    require(table_bytes ? table_bytes / 16 == entries && (table_bytes % 16 & ~4) == 0 : entries == 1,
            "the table does not match the objects");
}

Objects::File GridObjects::file(int64_t object) const {
    File file{prefix};
    for (size_t axis = 0; axis < steps_.size(); object %= steps_[axis++]) {
        if (axis) file.path += separator_;
        file.path += std::to_string(object / steps_[axis]);
    }
    return file;
}

void GridObjects::locate(const int64_t* keys, int64_t count, Location* found, bool) const {
    for (int64_t i = 0; i < count; ++i) {
        found[i] = {0, table_bytes ? in_table : whole_object, 0};
        int64_t key = keys[i];
        for (const Axis& axis : axes_) {
            int64_t place = key / axis.key_step;
            key %= axis.key_step;
            found[i].object += place / axis.chunks * axis.object_step;
            found[i].address += place % axis.chunks * axis.entry_step;
        }
    }
}

int64_t ListedObjects::add(File file) {
    std::lock_guard lock(mutex_);
    files_.push_back(std::move(file));
    return files_.size() - 1;
}

const Objects::File& ListedObjects::at(int64_t object) const {
    std::lock_guard lock(mutex_);
    require(uint64_t(object) < files_.size(), "no such object");
    return files_[object];
}

ObjectFile::ObjectFile(const Objects::File& file) try {
    try {
        descriptor_.emplace(file.path);
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::no_such_file_or_directory) throw;
        // Not following the link tells one that leads nowhere, as in a data set that is not fetched yet.
        if (os::is_link(file.path)) damaged("is a link that leads nowhere");
        return;
    }
    stamp = descriptor_->stamp();
    source = {descriptor_->number, nullptr, stamp[2]};
    if ((file.size >= 0 && file.size != stamp[2]) || (file.modified_ns >= 0 && file.modified_ns != stamp[3]))
        damaged("is in a file that has changed since its chunks were listed");
} catch (const std::system_error& error) {
    damaged(error.code() == std::errc::invalid_seek ? "is not a regular file"
                                                    : "cannot be opened: " + error.code().message());
}

// A file that is replaced stays whole, and only its time of change moves.
void ObjectFile::expect_unchanged() const {
    if (!descriptor_) return;
    if (Stamp now = descriptor_->stamp(); !std::equal(now.begin(), now.end() - 1, stamp.begin()))
        damaged("changed while being read");
}

std::shared_ptr<const Scratch> ObjectFile::table(const Objects& objects, const Token* token) const {
    int64_t bytes = objects.table_bytes;
    if (!descriptor_ || !bytes) return nullptr;
    if (auto kept = token ? tables().find(*token, bytes) : nullptr) return kept;
    int64_t offset = objects.table_offset(source.size);
    auto table = std::make_shared<Scratch>();
    source.read(offset, bytes, table->reserve(bytes));
    objects.check_table(table->data());
    if (token) tables().put(*token, bytes, table, bytes);
    return table;
}

}  // namespace slabwise
