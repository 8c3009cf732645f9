#include "files/likeness.h"

#include <algorithm>
#include <numeric>

#include "hdf5/attribute.h"
#include "hdf5/dataset.h"
#include "hdf5/datatype.h"
#include "hdf5/global_heap.h"
#include "hdf5/group.h"

namespace slabwise {
namespace {

using namespace hdf5;

constexpr const char* structure = "header";
constexpr int64_t most_value_bytes = 32 << 20, most_chunks = 1 << 16;  // each thread holds that much

bool has_pointers(const Datatype& type) {
    return type.kind == Datatype::ragged || type.kind == Datatype::reference ||
           std::any_of(type.children.begin(), type.children.end(), has_pointers);
}

// What is stored of one dataset or group, without the addresses that differ from file to file. `add` fails where it cannot tell.
class Description {
public:
    Description(const Object& object, const std::vector<int64_t>& probed) : object_(object), file_(*object.file), probed_(probed) {}

    bool add_attributes(const std::vector<std::string>& wanted) {
        std::vector<std::string> names = attribute_names(object_);
        for (const std::string& name : wanted) {
            if (std::find(names.begin(), names.end(), name) == names.end()) continue;
            auto attribute = find_attribute(object_, name);
            add(name);
            if (!attribute || !add_attribute(*attribute)) return false;
        }
        return true;
    }

    bool add_storage(bool with_values) {
        Dataset dataset(object_);
        add(dataset.fill);
        if (!with_values) return true;
        if (!dataset.index || !dataset.external_files.empty() || has_pointers(type_of(dataset.datatype))) return false;
        add(dataset.datatype), add(dataset.pipeline), add(dataset.space.shape), add(dataset.chunk_shape);
        std::vector<int64_t> grid = dataset.space.shape;
        for (size_t axis = 0; axis < grid.size(); ++axis)
            grid[axis] = dataset.storage == Dataset::chunked && grid[axis] ? (grid[axis] - 1) / dataset.chunk_shape[axis] + 1
                                                                           : grid[axis] > 0;
        int64_t count = dataset.space.is_null ? 0 : Dataspace::product(grid, 1);
        if (count > most_chunks) return false;
        std::vector<int64_t> keys(count);
        std::vector<Location> chunks(count, unwritten);
        std::iota(keys.begin(), keys.end(), 0);
        if (count) dataset.index->locate(keys.data(), count, chunks.data(), false);
        for (const Location& chunk : chunks) {
            if (chunk.bytes > most_value_bytes - int64_t(text.size())) return false;
            add(chunk.skipped_filters);
            add(chunk.address < 0 ? "" : file_.read(chunk.address, chunk.bytes, "chunk"));
        }
        return true;
    }

    std::string text;

private:
    bool add_attribute(const Attribute& attribute) {
        Datatype type = type_of(attribute.datatype);
        add(attribute.datatype), add(attribute.space.shape);
        if (!has_pointers(type)) return add(attribute.data), true;
        if (type.kind != Datatype::ragged) return false;
        const Datatype& item = type.children.at(0);
        if (item.kind != Datatype::reference && has_pointers(item)) return false;
        for (Cursor rows = file_.cursor(attribute.data, structure); rows.left();) {
            for (const HeapObject& row : follow_pointers(file_, rows, item.bytes)) {
                if (!row.data() || row.size() > most_value_bytes - int64_t(text.size())) return false;
                std::string_view bytes(row.data(), row.size());
                if (item.kind != Datatype::reference) add(bytes);
                else if (!add_scales(file_.cursor(bytes, structure))) return false;
            }
        }
        return true;
    }

    // Each is identified by the number of its probe, since addresses differ between files.
    bool add_scales(Cursor references) {
        add(references.left());
        while (references.left()) {
            auto probe = std::find(probed_.begin(), probed_.end(), references.address());
            if (probe == probed_.end()) return false;
            add(probe - probed_.begin());
        }
        return true;
    }

    Datatype type_of(const std::string& message) const {
        Cursor fields = file_.cursor(message, structure);
        return Datatype(fields);
    }

    void add(int64_t number) { text.append(reinterpret_cast<const char*>(&number), sizeof number); }
    void add(std::string_view bytes) { add(bytes.size()), text.append(bytes); }
    void add(const std::vector<int64_t>& numbers) {
        add(numbers.size());
        for (int64_t number : numbers) add(number);
    }

    const Object& object_;
    const File& file_;
    const std::vector<int64_t>& probed_;
};

int64_t address_of(const Object& group, const std::vector<std::string>& path, size_t depth = 0) {
    auto link = depth < path.size() && group.kind() == Object::group ? find_link(group, path[depth]) : std::nullopt;
    if (!link || link->kind != Link::hard) return undefined;
    return depth + 1 == path.size() ? link->address : address_of(Object(group.file, link->address), path, depth + 1);
}

class OnlyLike final : public Finder {
public:
    OnlyLike(std::shared_ptr<const Finder> finder, Likeness likeness)
        : finder_(std::move(finder)), likeness_(std::move(likeness)) {}

    std::shared_ptr<Layout> find(const std::string& path) const override {
        int64_t differences = 0;
        auto layout = finder_->find_like(path, &likeness_, differences);
        return differences ? nullptr : layout;
    }

private:
    std::shared_ptr<const Finder> finder_;
    Likeness likeness_;
};

}  // namespace

Likeness::Likeness(const Layout& model, std::vector<Probe> probes, std::vector<std::string> attribute_names)
    : probes_(std::move(probes)), attribute_names_(std::move(attribute_names)) {
    require(!probes_.empty() && probes_.size() <= most_probes, "wrong number of probes");
    int64_t superblock = find_superblock(*model.snapshot).address;
    if (superblock == undefined) damaged("is not an HDF5 file");
    auto file = std::make_shared<const File>(model.snapshot, superblock, false, false);
    expected_ = describe(Object(file, file->root), Object(file, model.token.owner));
}

std::vector<std::optional<std::string>> Likeness::describe(const Object& root, const Object& dataset) const {
    std::vector<int64_t> addresses{dataset.address};
    for (size_t number = 1; number < probes_.size(); ++number)
        addresses.push_back(probes_[number].path.empty() ? root.address : address_of(root, probes_[number].path));
    std::vector<std::optional<std::string>> found(probes_.size());
    for (size_t number = 0; number < probes_.size(); ++number) {
        if (addresses[number] == undefined) continue;
        if (probes_[number].depth == Probe::place) {
            found[number] = "";
            continue;
        }
        std::optional<Object> other;
        const Object& object = number ? other.emplace(root.file, addresses[number]) : dataset;
        Description description(object, addresses);
        if (description.add_attributes(attribute_names_) &&
            (object.kind() != Object::dataset || description.add_storage(probes_[number].depth == Probe::values)))
            found[number] = std::move(description.text);
    }
    return found;
}

int64_t Likeness::differences(const Object& root, const Object& dataset) const {
    auto found = describe(root, dataset);
    int64_t bits = 0;
    for (size_t number = 0; number < found.size(); ++number)
        bits |= int64_t(!found[number] || found[number] != expected_[number]) << number;
    return bits;
}

std::shared_ptr<Finder> only_like(std::shared_ptr<const Finder> finder, Likeness likeness) {
    return std::make_shared<OnlyLike>(std::move(finder), std::move(likeness));
}

}  // namespace slabwise
