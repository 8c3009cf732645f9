#include "files/finder.h"
#include "plan/objects.h"

namespace slabwise {
namespace {

class ByDocuments final : public Finder {
public:
    ByDocuments(const Layout& model, std::vector<Document> documents, std::string prefix)
        : model_(model), documents_(std::move(documents)), prefix_(std::move(prefix)) {}

    std::shared_ptr<Layout> find(const std::string& folder) const override {
        std::shared_ptr<const LocalFile> first;
        for (const auto& [name, exists, content] : documents_) {
            std::string path = folder + "/" + name;
            if (!content) {
                if (exists ? !os::stamp_at(path) : os::stamp_at(path) || os::is_link(path)) return nullptr;
                continue;
            }
            auto file = open_settled(path);
            if (!starts_with(*file, *content) || file->size() != int64_t(content->size())) return nullptr;
            if (!first) first = std::move(file);
        }
        auto grid = std::make_shared<GridObjects>(static_cast<const GridObjects&>(*model_.objects));
        grid->prefix = folder + "/" + prefix_;
        auto layout = moved(model_, first, grid);
        layout->objects = grid;
        return layout;
    }

private:
    Layout model_;
    std::vector<Document> documents_;
    std::string prefix_;
};

}  // namespace

std::shared_ptr<Finder> by_documents(const Layout& model, std::vector<Document> documents, std::string prefix) {
    require(dynamic_cast<const GridObjects*>(model.objects.get()) && !model.fetcher && !documents.empty() &&
                documents[0].content,
            "the model is not a local grid with a document");
    return std::make_shared<ByDocuments>(model, std::move(documents), std::move(prefix));
}

}  // namespace slabwise
