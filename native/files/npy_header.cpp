#include "files/npy_header.h"

#include <charconv>

#include "files/finder.h"

namespace slabwise {
namespace {

constexpr size_t length_at = 8;  // after the magic and the version
constexpr std::string_view shape_key = "'shape': (";

size_t text_at(std::string_view header) { return length_at + (header[6] == 1 ? 2 : 4); }

bool skip(std::string_view& text, std::string_view start) {
    if (text.substr(0, start.size()) != start) return false;
    return text.remove_prefix(start.size()), true;
}

}  // namespace

NpyHeader::NpyHeader(const Layout& model, std::string bytes)
    : bytes_(std::move(bytes)), layout_(moved(model, model.snapshot, bytes_.size())) {
    require(model.filters.empty() && size_in(bytes_) == size(), "the model is not a plain .npy array");
    shape_at_ = std::min(bytes_.rfind(shape_key), bytes_.size()) + shape_key.size();
    if (shape_in(bytes_) != model.shape) shape_at_ = bytes_.npos;  // NumPy did not write it
}

int64_t NpyHeader::size_in(std::string_view start) {
    if (start.size() < length_at + 4) return 0;
    auto* length = reinterpret_cast<const uint8_t*>(start.data() + length_at);
    return text_at(start) + int64_t(start[6] == 1 ? load<uint16_t>(length) : load<uint32_t>(length));
}

// Empty unless the header ends as NumPy ends it, and no side is 0.
std::vector<int64_t> NpyHeader::shape_in(std::string_view header) const {
    if (shape_at_ > header.size()) return {};
    std::string_view text = header.substr(shape_at_);
    std::vector<int64_t> shape(layout_->rank());
    for (int64_t& side : shape) {
        if (&side != shape.data() && !skip(text, ", ")) return {};
        auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), side);
        if (error != std::errc() || side <= 0 || text[0] == '0') return {};
        text.remove_prefix(end - text.data());
    }
    if (!skip(text, shape.size() == 1 ? ",), }" : "), }") || text.find_first_not_of(" \n") != text.npos) return {};
    return shape;
}

std::shared_ptr<const Layout> NpyHeader::layout_in(std::string_view start) const {
    std::string_view own = bytes_;
    if (start.substr(0, own.size()) == own) return layout_;
    size_t bytes = size_in(start), text = text_at(own);
    if (shape_at_ > bytes || bytes > start.size() || start.substr(0, length_at) != own.substr(0, length_at) ||
        start.substr(text, shape_at_ - text) != own.substr(text, shape_at_ - text))
        return nullptr;
    std::vector<int64_t> shape = shape_in(start.substr(0, bytes));
    if (shape.empty()) return nullptr;
    const Layout& model = *layout_;
    auto layout = std::make_shared<Layout>(model.snapshot, model.token.owner, nullptr, shape, shape, model.fortran,
                                           model.item_bytes, model.filters, model.fill);
    layout->index = std::make_shared<RegularIndex>(Location{int64_t(bytes), layout->chunk_bytes, 0});
    return layout;
}

}  // namespace slabwise
