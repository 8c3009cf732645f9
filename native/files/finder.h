// Finding an array in many files that are stored like one that Python has opened, without Python.
//
// A finder gives up at any surprise. Python then opens that file in full, and reads it or names the fault.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/layout.h"

namespace slabwise {

class Likeness;

class Finder {
public:
    using Use = std::function<void(const Layout&, const Source*)>;  // with the file's bytes, if they are in memory

    virtual ~Finder() = default;

    // It has the model's element type and rank, and may have another shape. Null, or it throws, for a surprise.
    virtual std::shared_ptr<Layout> find(const std::string& path) const = 0;

    // The same, and what differs from the likeness's model, if the format has attributes.
    virtual std::shared_ptr<Layout> find_like(const std::string& path, const Likeness*, int64_t&) const {
        return find(path);
    }

    // For a single read. False if the file is a surprise, or changed meanwhile.
    virtual bool visit(const std::string& path, const Use& use) const;
};

// .npy files whose `header` is the model's, but for the shape.
std::shared_ptr<Finder> by_header(const Layout& model, std::string header);

// Zip archives whose `member` is such a file. With `is_only`, they have no other member.
std::shared_ptr<Finder> by_member(const Layout& model, std::string member, std::string header, bool is_only);

// HDF5 files with a dataset of the model's type and filters at this path. Null if the model is not found there itself.
std::shared_ptr<Finder> by_path(const Layout& model, std::vector<std::string> path, bool is_only,
                                std::string journal_suffix);

// TIFF files whose tags are the model's, but for the places of their data and those `ignored`. Null if the model is
// not simply all the strips or tiles of its file.
std::shared_ptr<Finder> by_tags(const Layout& model, std::vector<int> ignored);

struct Document {
    std::string name;  // in the store
    bool exists;
    std::optional<std::string> content;  // if that matters
};

// Zarr folders with these documents, of which the first stands for the array's version. `prefix` starts the names of
// its chunks.
std::shared_ptr<Finder> by_documents(const Layout& model, std::vector<Document> documents, std::string prefix);

bool starts_with(const Snapshot& file, const std::string& bytes);

// The model's layout, for another file with this index, or in which the array's bytes start at `offset`.
std::shared_ptr<Layout> moved(const Layout& model, std::shared_ptr<const Snapshot> file,
                              std::shared_ptr<const ChunkIndex> index);
std::shared_ptr<Layout> moved(const Layout& model, std::shared_ptr<const Snapshot> file, int64_t offset);

// It waits if the file changed so lately that a further change might not show in its times.
std::shared_ptr<const LocalFile> open_settled(const std::string& path);

}  // namespace slabwise
