#include <algorithm>

#include "files/likeness.h"
#include "hdf5/dataset.h"
#include "hdf5/group.h"

namespace slabwise {
namespace {

using namespace hdf5;

constexpr int most_links = 8;
constexpr size_t most_name_bytes = 120;  // the journal of a longer name may have a shortened one
constexpr double most_filtered_chunk_bytes = 1LL << 32;

std::vector<std::string> parts_of(std::string_view path) {
    std::vector<std::string> parts;
    for (size_t start = 0, stop; start < path.size(); start = stop + 1) {
        stop = std::min(path.find('/', start), path.size());
        if (auto part = path.substr(start, stop - start); !part.empty() && part != ".") parts.emplace_back(part);
    }
    return parts;
}

class ByPath final : public Finder {
public:
    ByPath(const Layout& model, std::vector<std::string> path, bool is_only, std::string journal_suffix)
        : model_(model), path_(std::move(path)), is_only_(is_only), journal_suffix_(std::move(journal_suffix)) {}

    bool learn() {
        std::optional<Object> root;
        auto object = object_in(model_.snapshot, root);
        if (!object) return false;
        Dataset dataset(*object);
        datatype_ = dataset.datatype, pipeline_ = dataset.pipeline;
        return dataset.item_bytes == model_.item_bytes && int(dataset.space.shape.size()) == model_.rank();
    }

    std::shared_ptr<Layout> find(const std::string& path) const override {
        int64_t differences;
        return find_like(path, nullptr, differences);
    }

    std::shared_ptr<Layout> find_like(const std::string& path, const Likeness* likeness, int64_t& differences) const override {
        auto file = open_settled(path);
        if (file->is_locked_by_writer() || may_have_journal(path)) return nullptr;
        Skimming skimming;
        std::optional<Object> root;
        auto object = object_in(file, root);
        if (!object) return nullptr;
        Dataset found(*object);
        const auto& shape = found.space.shape;
        if (!found.index || !found.external_files.empty() || found.space.is_null || found.datatype != datatype_ ||
            found.pipeline != pipeline_ || int(shape.size()) != model_.rank() ||
            std::count(shape.begin(), shape.end(), 0))
            return nullptr;
        const auto& sides = found.storage == Dataset::chunked ? found.chunk_shape : shape;
        double chunk_bytes = double(model_.item_bytes);
        for (int64_t side : sides) chunk_bytes *= double(side);
        if (!pipeline_.empty() && chunk_bytes > most_filtered_chunk_bytes) return nullptr;
        differences = likeness ? likeness->differences(*root, *object) : 0;
        return std::make_shared<Layout>(file, object->address, found.index, shape, sides, false, model_.item_bytes,
                                        model_.filters, found.fill);
    }

private:
    bool may_have_journal(const std::string& name) const {
        auto path = os::is_link(name) ? os::link_target(name) : name;
        return !path || path->size() - path->find_last_of(os::separators) > most_name_bytes ||
               os::stamp_at(*path + journal_suffix_);
    }

    std::optional<Object> object_in(std::shared_ptr<const Snapshot> snapshot, std::optional<Object>& root) const {
        Superblock superblock = find_superblock(*snapshot);
        if (superblock.address == undefined) return std::nullopt;
        if (superblock.writer_flags) {
            auto* local = dynamic_cast<const LocalFile*>(snapshot.get());
            if (superblock.writer_flags != doubtful_mark || !local || local->is_being_written()) return std::nullopt;
        }
        auto file = std::make_shared<const File>(std::move(snapshot), superblock.address, false, false);
        int links = 0;
        int64_t address = follow(root.emplace(file, file->root), file->root, path_, links);
        if (address == undefined) return std::nullopt;
        std::optional<Object> object(std::in_place, file, address);
        return object->kind() == Object::dataset ? object : std::nullopt;
    }

    int64_t follow(const Object& root, int64_t address, const std::vector<std::string>& path,
                   int& links) const {
        for (const std::string& name : path) {
            std::optional<Object> below;
            const Object& group = address == root.address ? root : below.emplace(root.file, address);
            if (group.kind() != Object::group || (is_only_ && link_names(group).size() != 1)) return undefined;
            auto link = find_link(group, name);
            if (!link) return undefined;
            if (link->kind == Link::soft && !link->path.empty() && ++links <= most_links)
                address = follow(root, link->path[0] == '/' ? root.address : address, parts_of(link->path), links);
            else
                address = link->kind == Link::hard ? link->address : undefined;
            if (address == undefined) break;
        }
        return address;
    }

    Layout model_;
    std::vector<std::string> path_;
    bool is_only_;
    std::string journal_suffix_, datatype_, pipeline_;
};

}  // namespace

std::shared_ptr<Finder> by_path(const Layout& model, std::vector<std::string> path, bool is_only,
                                std::string journal_suffix) {
    auto finder = std::make_shared<ByPath>(model, std::move(path), is_only, std::move(journal_suffix));
    return finder->learn() ? finder : nullptr;
}

}  // namespace slabwise
