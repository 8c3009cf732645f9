#include "files/finder.h"

#include <thread>

#include "base/threads.h"
#include "files/npy_header.h"

namespace slabwise {
namespace {

constexpr int64_t small_file_bytes = 32 << 10;
constexpr int64_t longer_header_bytes = 64;  // NumPy pads a header to a multiple of this

class ByHeader final : public Finder {
public:
    ByHeader(const Layout& model, std::string header) : header_(model, std::move(header)) {}

    std::shared_ptr<Layout> find(const std::string& path) const override {
        auto file = open_settled(path);
        std::string start(std::min(file->size(), header_.size() + longer_header_bytes), '\0');
        file->read(0, start.size(), reinterpret_cast<uint8_t*>(start.data()));
        auto layout = header_.layout_in(start);
        if (!layout || file->size() - layout->chunk_bytes < NpyHeader::size_in(start)) return nullptr;
        return moved(*layout, file, layout->index);
    }

    bool visit(const std::string& path, const Use& use) const override {
        if (header_.file_bytes() > small_file_bytes) return Finder::visit(path, use);
        uint8_t bytes[small_file_bytes];  // one system call sees one version
        int64_t count = os::read_at(Descriptor(path).number, 0, sizeof bytes, bytes);
        std::string_view start(reinterpret_cast<const char*>(bytes), count);
        auto layout = header_.layout_in(start);
        if (!layout || layout->chunk_bytes > count - NpyHeader::size_in(start)) return Finder::visit(path, use);
        Source source{-1, bytes, count};
        return use(*layout, &source), true;
    }

private:
    NpyHeader header_;
};

}  // namespace

bool Finder::visit(const std::string& path, const Use& use) const {
    auto layout = find(path);
    if (!layout) return false;
    use(*layout, nullptr);
    return static_cast<const LocalFile&>(*layout->snapshot).is_current();
}

std::shared_ptr<Finder> by_header(const Layout& model, std::string header) {
    return std::make_shared<ByHeader>(model, std::move(header));
}

bool starts_with(const Snapshot& file, const std::string& bytes) {
    if (file.size() < int64_t(bytes.size())) return false;
    std::string found(bytes.size(), '\0');
    file.read(0, found.size(), reinterpret_cast<uint8_t*>(found.data()));
    return found == bytes;
}

std::shared_ptr<Layout> moved(const Layout& model, std::shared_ptr<const Snapshot> file,
                              std::shared_ptr<const ChunkIndex> index) {
    auto layout = std::make_shared<Layout>(model);
    layout->token.stamp = file->stamp, layout->snapshot = std::move(file), layout->index = std::move(index);
    layout->fetcher = nullptr;
    return layout;
}

std::shared_ptr<Layout> moved(const Layout& model, std::shared_ptr<const Snapshot> file, int64_t offset) {
    return moved(model, std::move(file), std::make_shared<RegularIndex>(Location{offset, model.chunk_bytes, 0}));
}

std::shared_ptr<const LocalFile> open_settled(const std::string& path) {
    auto file = std::make_shared<const LocalFile>(path);
    while (!file->is_settled()) checkpoint(), std::this_thread::sleep_for(std::chrono::microseconds(500));
    return file;
}

}  // namespace slabwise
