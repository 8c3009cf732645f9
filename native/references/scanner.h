// kerchunk's JSON, versions 0 and 1, read a block at a time. See "References specification" in kerchunk's manual.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "references/table.h"

namespace slabwise::references {

// A block stays valid until the next is asked for, and an empty one is the end.
using NextBlock = std::function<std::string_view()>;

struct Scanned {
    std::unique_ptr<Table> table;               // not finished, so that generated references can be added
    std::map<std::string, std::string> fields;  // the text of "version", "templates", "gen" and "slabwise"
    std::string fault;  // why it is no valid set of version 0, which matters only if it is meant to be one
};

Scanned scan(const NextBlock& next_block, const Limits& limits);

}  // namespace slabwise::references
