// The structures are those of TIFF 6.0, section 2, and of BigTIFF, which widens their counts and offsets.
#include <algorithm>
#include <numeric>

#include "base/threads.h"
#include "files/finder.h"

namespace slabwise {
namespace {

constexpr int64_t most_tag_bytes = 16 << 20, most_file_bytes = 1LL << 31;  // some makers' offsets wrap round
constexpr int strip_offsets = 273, strip_byte_counts = 279, tile_offsets = 324, tile_byte_counts = 325;
constexpr int type_bytes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8};

// What a file's chain of image file directories says.
struct Outline {
    std::string tags;                     // all but the values of those below, and those that are ignored
    std::vector<int64_t> offsets, sizes;  // of the strips or tiles
    std::vector<int64_t> places;          // of the directories
    int64_t used_bytes = 0;
};

// It throws for anything unusual.
class Directories : public Outline {
public:
    Directories(const Snapshot& file, const std::vector<int>& ignored, int64_t most_bytes)
        : opened_(file.descriptor()), source_{opened_->number, nullptr, file.size()}, left_bytes_(most_bytes) {
        is_big_endian_ = bytes_at(0, 1) == "M";
        int64_t width = number_at(2, 2) == 43 ? 8 : 4, count_bytes = width == 8 ? 8 : 2;
        tags = bytes_at(0, width);
        if (file.size() > most_file_bytes) damaged("is large");
        for (int64_t at = number_at(width, width); at; at = number_at(at, width)) {
            checkpoint();
            places.push_back(at);
            int64_t count = number_at(at, count_bytes);
            for (at += count_bytes; count--; at += 4 + 2 * width) add_entry(at, width, ignored);
            tags += "\xff\xff";
            if (offsets.size() != sizes.size()) damaged("has unpaired strips");
        }
        used_bytes = most_bytes - left_bytes_;
    }

private:
    void add_entry(int64_t at, int64_t width, const std::vector<int>& ignored) {
        int64_t code = number_at(at, 2), type = number_at(at + 2, 2), count = number_at(at + 4, width);
        if (std::count(ignored.begin(), ignored.end(), code)) return;
        int64_t size = type < int64_t(std::size(type_bytes)) ? type_bytes[type] : 0;
        if (!size) damaged("has a tag of an unknown type");
        int64_t start = count * size > width ? number_at(at + 4 + width, width) : at + 4 + width;
        bool are_offsets = code == strip_offsets || code == tile_offsets;
        tags += bytes_at(at, 2), tags += bytes_at(at + 4, width);
        if (!are_offsets && code != strip_byte_counts && code != tile_byte_counts) {
            tags += char(type), tags += bytes_at(start, count * size);
            return;
        }
        if (type != 3 && type != 4 && type != 16) damaged("has strips of an odd type");  // the unsigned integers
        for (int64_t i = 0; i < count; ++i)
            (are_offsets ? offsets : sizes).push_back(number_at(start + i * size, size));
    }

    std::string_view bytes_at(int64_t offset, int64_t bytes) {
        if ((left_bytes_ -= bytes) < 0) damaged("has too many tags");
        return {reinterpret_cast<const char*>(window_.view(source_, offset, bytes, offset + 4096)), size_t(bytes)};
    }

    int64_t number_at(int64_t offset, int64_t bytes) {
        std::string_view stored = bytes_at(offset, bytes);
        uint64_t number = 0;
        for (int64_t i = 0; i < bytes; ++i) number = number << 8 | uint8_t(stored[is_big_endian_ ? i : bytes - 1 - i]);
        if (number > most_file_bytes) damaged("has an impossible number");
        return int64_t(number);
    }

    std::shared_ptr<const Descriptor> opened_;
    Source source_;
    Tally tally_;
    Window window_{tally_};
    int64_t left_bytes_;
    bool is_big_endian_ = false;
};

class ByTags final : public Finder {
public:
    ByTags(const Layout& model, std::vector<int> ignored)
        : model_(model), ignored_(std::move(ignored)), known_(Directories(*model.snapshot, ignored_, most_tag_bytes)) {}

    // Whether the model's chunks are its file's strips or tiles, or one run of bytes that starts with those.
    bool learn() {
        int64_t chunks = 1;
        for (int axis = 0; axis < model_.rank(); ++axis)
            chunks *= ceil_div(model_.shape[axis], model_.chunk_shape[axis]);
        is_one_run_ = chunks == 1 && model_.filters.empty();
        if (known_.offsets.empty() || (!is_one_run_ && chunks != int64_t(known_.offsets.size()))) return false;
        std::vector<int64_t> keys(chunks);
        std::vector<Location> found(chunks, unwritten);
        std::iota(keys.begin(), keys.end(), 0);
        model_.index->locate(keys.data(), chunks, found.data(), false);
        return std::equal(found.begin(), found.end(), known_.offsets.begin(),
                          [](const Location& at, int64_t offset) { return at.address == offset; });
    }

    std::shared_ptr<Layout> find(const std::string& path) const override {
        auto file = open_settled(path);
        Directories own(*file, ignored_, 2 * known_.used_bytes + 4096);
        auto has_zero = [](const std::vector<int64_t>& numbers) {
            return std::count(numbers.begin(), numbers.end(), 0);
        };
        if (own.tags != known_.tags || has_zero(own.offsets) || has_zero(own.sizes)) return nullptr;
        if (is_one_run_) {
            int64_t start = own.offsets[0], shift = start - known_.offsets[0];
            auto is_inside = [&](int64_t at) { return at >= start && at - start < model_.chunk_bytes; };
            bool is_alike = own.sizes == known_.sizes && model_.chunk_bytes <= file->size() - start &&
                            std::none_of(own.places.begin(), own.places.end(), is_inside) &&
                            std::equal(own.offsets.begin(), own.offsets.end(), known_.offsets.begin(),
                                       [&](int64_t ours, int64_t theirs) { return ours - theirs == shift; });
            return is_alike ? moved(model_, file, start) : nullptr;
        }
        std::vector<Location> locations;
        int64_t most_bytes =
            model_.filters.empty() ? model_.chunk_bytes : INT64_MAX;  // some writers count their padding
        for (size_t i = 0; i < own.offsets.size(); ++i)
            locations.push_back({own.offsets[i], std::min(own.sizes[i], most_bytes), 0});
        return moved(model_, file, std::make_shared<ListedIndex>(std::move(locations)));
    }

private:
    Layout model_;
    std::vector<int> ignored_;
    Outline known_;
    bool is_one_run_ = false;
};

}  // namespace

std::shared_ptr<Finder> by_tags(const Layout& model, std::vector<int> ignored) {
    require(model.snapshot->descriptor() && !model.objects, "the model is not in a local file");
    auto finder = std::make_shared<ByTags>(model, std::move(ignored));
    return finder->learn() ? finder : nullptr;
}

}  // namespace slabwise
