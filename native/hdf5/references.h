// Where a file keeps references. An object does not know what refers to it, so this looks at all of them.
#pragma once

#include "hdf5/object_header.h"

namespace slabwise::hdf5 {

// Each object's address, with the name of such an attribute, or an empty one for a dataset's own elements. The lists of
// dimension scales are left out, and so is whatever is damaged.
std::vector<std::pair<int64_t, std::string>> holders_of_references(const Object& root);

}  // namespace slabwise::hdf5
