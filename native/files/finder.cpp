#include "files/finder.h"

#include <thread>

#include "base/threads.h"

namespace slabwise {
namespace {

constexpr int64_t small_file_bytes = 32 << 10;

class ByHeader final : public Finder {
public:
    ByHeader(const Layout& model, std::string header) : model_(model), header_(std::move(header)) {}

    std::shared_ptr<Layout> find(const std::string& path) const override {
        auto file = open_settled(path);
        if (file->size() - model_.chunk_bytes < int64_t(header_.size())) return nullptr;
        return starts_with(*file, header_) ? moved(model_, file, header_.size()) : nullptr;
    }

    bool visit(const std::string& path, const Use& use) const override {
        int64_t file_bytes = header_.size() + model_.chunk_bytes;
        if (file_bytes > small_file_bytes) return Finder::visit(path, use);
        uint8_t bytes[small_file_bytes];  // one system call sees one version
        if (os::read_at(Descriptor(path).number, 0, file_bytes, bytes) != file_bytes) return false;
        if (std::memcmp(bytes, header_.data(), header_.size())) return false;
        Source source{-1, bytes, file_bytes};
        return use(model_, &source), true;
    }

private:
    Layout model_;
    std::string header_;
};

}  // namespace

bool Finder::visit(const std::string& path, const Use& use) const {
    auto layout = find(path);
    if (!layout) return false;
    use(*layout, nullptr);
    return static_cast<const LocalFile&>(*layout->snapshot).is_current();
}

std::shared_ptr<Finder> by_header(const Layout& model, std::string header) {
    require(model.filters.empty(), "the model is not a plain array");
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
