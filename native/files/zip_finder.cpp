// The structures are those of PKWARE's APPNOTE, section 4.3.
#include <optional>

#include "codecs/decoders.h"
#include "files/finder.h"
#include "files/npy_header.h"

namespace slabwise {
namespace {

constexpr int64_t most_member_bytes = 16 << 20;  // it is read whole, for its checksum
constexpr int64_t end_bytes = 22, entry_bytes = 46, local_header_bytes = 30, most_directory_bytes = 4096;
constexpr uint32_t end_signature = 0x06054b50, entry_signature = 0x02014b50, local_signature = 0x04034b50;
constexpr int stored = 0, deflated = 8, encrypted = 1;

struct Entry {
    int flags, method;
    uint32_t crc;
    int64_t stored_bytes, bytes, header_at;
};

class ByMember final : public Finder {
public:
    ByMember(const Layout& model, std::string member, std::string header, bool is_only)
        : member_(std::move(member)), header_(model, std::move(header)), is_only_(is_only) {}

    std::shared_ptr<Layout> find(const std::string&) const override { return nullptr; }

    bool visit(const std::string& path, const Use& use) const override {
        Descriptor opened(path);
        Source file{opened.number, nullptr, opened.stamp()[2]};
        auto entry = entry_in(file);
        int64_t bytes = entry ? entry->bytes : 0;
        if (!entry || entry->flags & encrypted || bytes > most_member_bytes || entry->stored_bytes > 2 * bytes + 64 ||
            (entry->method != deflated && (entry->method != stored || entry->stored_bytes != bytes)))
            return false;
        uint8_t local[local_header_bytes];
        file.read(entry->header_at, sizeof local, local);
        if (load<uint32_t>(local) != local_signature) return false;
        int64_t data_at = entry->header_at + sizeof local + load<uint16_t>(local + 26) + load<uint16_t>(local + 28);

        std::unique_ptr<uint8_t[]> data(new uint8_t[entry->stored_bytes]);
        file.read(data_at, entry->stored_bytes, data.get());
        if (entry->method == deflated) {
            std::unique_ptr<uint8_t[]> decoded(new uint8_t[bytes]);
            if (Decoders().deflate(data.get(), entry->stored_bytes, decoded.get(), bytes) != bytes) return false;
            data = std::move(decoded);
        }
        // The checksum also rules out a mix of two versions.
        if (Decoders::crc32(data.get(), bytes) != entry->crc) return false;
        std::string_view start(reinterpret_cast<const char*>(data.get()), bytes);
        auto layout = header_.layout_in(start);
        if (!layout || layout->chunk_bytes != bytes - NpyHeader::size_in(start)) return false;
        Source source{-1, data.get(), bytes};
        return use(*layout, &source), true;
    }

private:
    // Of a small directory that has no comment and no 64-bit end record.
    std::optional<Entry> entry_in(const Source& file) const {
        uint8_t tail[most_directory_bytes + end_bytes];
        int64_t count = std::min<int64_t>(sizeof tail, file.size);
        if (count < end_bytes) return std::nullopt;
        file.read(file.size - count, count, tail);
        const uint8_t* end = tail + count - end_bytes;
        int64_t directory_bytes = load<uint32_t>(end + 12), entries = 0;
        if (load<uint32_t>(end) != end_signature || directory_bytes > end - tail ||
            load<uint32_t>(end + 16) != file.size - end_bytes - directory_bytes)
            return std::nullopt;
        std::optional<Entry> found;
        for (const uint8_t* at = end - directory_bytes; at != end; ++entries) {
            if (end - at < entry_bytes || load<uint32_t>(at) != entry_signature) return std::nullopt;
            int64_t name_bytes = load<uint16_t>(at + 28);
            int64_t bytes = entry_bytes + name_bytes + load<uint16_t>(at + 30) + load<uint16_t>(at + 32);
            if (bytes > end - at) return std::nullopt;
            if (std::string_view(reinterpret_cast<const char*>(at + entry_bytes), name_bytes) == member_)
                found = {load<uint16_t>(at + 8),  load<uint16_t>(at + 10), load<uint32_t>(at + 16),
                         load<uint32_t>(at + 20), load<uint32_t>(at + 24), load<uint32_t>(at + 42)};
            at += bytes;
        }
        return is_only_ && entries != 1 ? std::nullopt : found;
    }

    std::string member_;
    NpyHeader header_;
    bool is_only_;
};

}  // namespace

std::shared_ptr<Finder> by_member(const Layout& model, std::string member, std::string header, bool is_only) {
    if (model.chunk_bytes > most_member_bytes) return nullptr;
    return std::make_shared<ByMember>(model, std::move(member), std::move(header), is_only);
}

}  // namespace slabwise
