// The header of a .npy array (numpy.lib.format), as far as it tells arrays of one type apart.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "plan/layout.h"

namespace slabwise {

class NpyHeader {
public:
    NpyHeader(const Layout& model, std::string bytes);

    // For bytes that start with this header, or with one that differs only in its shape: the array's layout in them.
    // Otherwise null. It throws for an impossible shape.
    std::shared_ptr<const Layout> layout_in(std::string_view start) const;

    int64_t size() const { return bytes_.size(); }
    int64_t file_bytes() const { return size() + layout_->chunk_bytes; }

    // The size of the header that these bytes start with, or 0.
    static int64_t size_in(std::string_view start);

private:
    std::vector<int64_t> shape_in(std::string_view header) const;

    std::string bytes_;
    std::shared_ptr<const Layout> layout_;
    size_t shape_at_;  // where its numbers start
};

}  // namespace slabwise
