#include "hdf5/file.h"

#include "codecs/checksums.h"
#include "hdf5/object_header.h"

namespace slabwise::hdf5 {
namespace {

constexpr std::string_view magic("\x89HDF\r\n\x1a\n");
constexpr int64_t page_bytes = 4096, most_superblock_bytes = 512;
constexpr int open_for_writing = 1 | 4;  // plainly, or in SWMR mode

void check_inside(const File& file, int64_t address, int64_t bytes, const char* structure) {
    try {
        check_range(address, bytes, file.size());
    } catch (const Failure& failure) {
        bad(structure, std::string("a part of it ") + failure.what());
    }
}

int64_t size_of(const std::string& bytes) { return bytes.size(); }

}  // namespace

Superblock find_superblock(const Snapshot& snapshot) {
    char found[21] = {};  // up to the flags, in every version
    for (int64_t at = 0; at <= snapshot.size() - int64_t(magic.size()); at = std::max<int64_t>(512, 2 * at)) {
        snapshot.read(at, std::min<int64_t>(sizeof found, snapshot.size() - at), reinterpret_cast<uint8_t*>(found));
        if (magic != std::string_view(found, magic.size())) continue;
        if (found[8] == 3) return {at, found[11] & open_for_writing};
        return {at, found[found[8] == 2 ? 11 : 20] & 1 ? doubtful_mark : 0};
    }
    return {undefined, 0};
}

File::File(std::shared_ptr<const Snapshot> snapshot_, int64_t superblock, bool is_unfinished, bool keeps_pages)
    : snapshot(std::move(snapshot_)), keeps_pages(keeps_pages && !snapshot->grows()) {
    const char* structure = "or cut short superblock";
    std::string bytes = read_up_to(superblock, most_superblock_bytes, structure);
    Cursor start = cursor(bytes, structure);
    start.take(magic.size());
    int version = start.version(0, 3);
    if (version < 2) start.take(4);
    widths = {int(start.bits(1)), int(start.bits(1)), superblock};
    for (int width : {widths.address, widths.length})
        if (width < 2 || width > 32 || width & (width - 1))
            start.fail("its fields cannot have " + std::to_string(width) + " bytes");

    Cursor fields = cursor(start.rest(), structure);
    fields.take(version < 2 ? version ? 13 : 9 : 1);
    int64_t stored_base = fields.number(widths.address), second = fields.address();
    // The file may have got a user block since it was written.
    int64_t needed = fields.number(widths.address) - stored_base + superblock;
    if (version < 2) {
        if (fields.address() != undefined)
            damaged("is one of several that hold its data together, which cannot be read");
        fields.length();
        root = fields.address();
    } else {
        extension = second, root = fields.address();
        fields.take(checksum_bytes);
        check_sum(std::string_view(bytes).substr(0, bytes.size() - fields.left()), superblock, "superblock");
    }
    if (!is_unfinished && needed > size())
        damaged("is cut short: it has " + with_commas(size()) + " of " + with_commas(needed) +
                " bytes. Was it copied in full?");
    // The image has the current structures. Those in their own places may be missing, or valid but old.
    std::shared_ptr<const File> borrowed(std::shared_ptr<void>(), this);
    if (extension != undefined && Object(borrowed, extension).find(Type::cache_image))
        damaged("keeps its metadata in a cache image, which slabwise cannot read. Run `h5clear --image` on it");
}

thread_local Skimming* Skimming::current_ = nullptr;

std::string File::read_once(int64_t address, int64_t bytes, const char* structure) const {
    check_inside(*this, address, bytes, structure);
    checkpoint();
    std::string data(bytes, '\0');
    snapshot->read(address, bytes, reinterpret_cast<uint8_t*>(data.data()));
    return data;
}

std::string File::read(int64_t address, int64_t bytes, const char* structure) const {
    Skimming* skimming = keeps_pages ? nullptr : Skimming::current_;
    if (bytes > page_bytes || !(keeps_pages || skimming)) return read_once(address, bytes, structure);
    check_inside(*this, address, bytes, structure);
    if (skimming) {
        for (auto& window : skimming->windows_)
            if (window.snapshot == snapshot.get() && window.start <= address && address + bytes <= window.start + window.bytes)
                return {window.data + (address - window.start), size_t(bytes)};
        auto& window = skimming->windows_[skimming->turn_++ % std::size(skimming->windows_)];
        window.snapshot = nullptr, window.start = address / page_bytes * page_bytes;
        window.bytes = std::min(Skimming::window_bytes, size() - window.start);
        checkpoint();
        snapshot->read(window.start, window.bytes, reinterpret_cast<uint8_t*>(window.data));
        window.snapshot = snapshot.get();
        return {window.data + (address - window.start), size_t(bytes)};
    }
    checkpoint();
    std::string data;
    data.reserve(bytes);
    for (int64_t at = address; at < address + bytes; at = address + data.size()) {
        int64_t start = at / page_bytes * page_bytes;
        auto load_page = [&] { return read_once(start, std::min(page_bytes, size() - start), structure); };
        data.append(*remember<std::string>(int64_t(Kept::page), start, load_page, size_of), at - start,
                    address + bytes - at);
    }
    return data;
}

std::string File::read_up_to(int64_t address, int64_t bytes, const char* structure) const {
    return read(address, std::clamp<int64_t>(size() - address, 1, bytes), structure);
}

std::shared_ptr<const std::string> File::sealed(int64_t address, int64_t bytes, std::string_view signature,
                                                const char* structure, bool keep) const {
    auto load_node = [&] {
        std::string node = read_once(address, bytes, structure);
        check_signature(node, signature, address, structure);
        check_sum(node, address, structure);
        return node;
    };
    auto node = remember<std::string>(int64_t(Kept::sealed), address, load_node, size_of, keep);
    // Damage may point here for another kind of node, or claim another size.
    if (size_of(*node) != bytes) return std::make_shared<const std::string>(load_node());
    check_signature(*node, signature, address, structure);
    return node;
}

void check_signature(std::string_view node, std::string_view signature, int64_t address, const char* structure) {
    if (node.substr(0, signature.size()) != signature)
        bad(structure, "there is no " + std::string(signature.substr(0, 4)) + " node at byte " + with_commas(address));
}

void check_sum(std::string_view node, int64_t address, const char* structure) {
    int64_t covered = int64_t(node.size()) - checksum_bytes;
    if (covered < 0 || lookup3(bytes_of(node), covered) != load<uint32_t>(bytes_of(node) + covered))
        bad(structure, "the node at byte " + with_commas(address) + " has a wrong checksum");
}

}  // namespace slabwise::hdf5
