#include "hdf5/references.h"

#include <algorithm>
#include <unordered_set>

#include "hdf5/attribute.h"
#include "hdf5/datatype.h"
#include "hdf5/group.h"

namespace slabwise::hdf5 {
namespace {

bool has_references(const Datatype& type) {
    return type.kind == Datatype::reference || std::any_of(type.children.begin(), type.children.end(), has_references);
}

bool holds_references(const File& file, const std::string& datatype) {
    Cursor fields = file.cursor(datatype, "header");
    return has_references(Datatype(fields));
}

}  // namespace

std::vector<std::pair<int64_t, std::string>> holders_of_references(const Object& root) {
    std::vector<std::pair<int64_t, std::string>> found;
    std::unordered_set<int64_t> seen{root.address};
    for (std::vector<int64_t> waiting{root.address}; !waiting.empty();) try {
        int64_t address = waiting.back();
        waiting.pop_back();
        Object object(root.file, address);
        if (object.kind() == Object::group) {
            for (const std::string& name : link_names(object))
                if (auto link = find_link(object, name); link && link->kind == Link::hard && seen.insert(link->address).second)
                    waiting.push_back(link->address);
        } else if (object.kind() == Object::dataset && holds_references(*root.file, object.required(Type::datatype))) {
            found.emplace_back(address, "");
        }
        for (const std::string& name : attribute_names(object)) {
            if (name == "DIMENSION_LIST" || name == "REFERENCE_LIST") continue;
            if (auto attribute = find_attribute(object, name); attribute && holds_references(*root.file, attribute->datatype))
                found.emplace_back(address, name);
        }
    } catch (const Failure&) {
    }
    return found;
}

}  // namespace slabwise::hdf5
