// A batch of files that are expected to begin with the same header, each read straight into its slot.
#include <fcntl.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/support.h"
#include "read/schedule.h"

namespace slabwise {
namespace {

constexpr int64_t small_file_bytes = 32 << 10, worth_splitting_bytes = 1 << 20;

struct Samples {
    const Layout& layout;  // of one chunk, which follows the header
    std::string header;
    std::vector<int64_t> window;
    Transfer transfer;

    // False for any surprise. Python then opens the file in full, and reads it or names the fault.
    bool read(const std::string& path, const int64_t* corner, uint8_t* slot, Budget budget, const Poll& poll) const {
        Plan plan(layout, transfer.to_bytes);
        int64_t to_step = transfer.to_bytes;
        for (int axis = layout.rank() - 1; axis >= 0; to_step *= window[axis--])
            plan.add_range(axis, corner[axis], 1, window[axis], to_step);
        plan.finish();
        int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (descriptor < 0) return false;
        try {
            int64_t file_bytes = header.size() + layout.chunk_bytes;
            if (file_bytes <= small_file_bytes) {
                uint8_t bytes[small_file_bytes];
                int64_t got = pread(descriptor, bytes, file_bytes, 0);
                close(descriptor);
                if (got != file_bytes || std::memcmp(bytes, header.data(), header.size())) return false;
                Box box;
                plan.describe(0, box);
                transfer.run(box, bytes + header.size(), slot);
                return true;
            }
            File file(descriptor, path);
            std::string found(header.size(), '\0');
            file.source().read(0, found.size(), reinterpret_cast<uint8_t*>(found.data()));
            if (found != header) return false;
            Location data{int64_t(header.size()), layout.chunk_bytes, 0};
            run_read({plan, &data, file.source(), transfer, slot, false}, budget, poll);
            return !file.changed();
        } catch (const Failure&) {
            return false;
        }
    }
};

std::vector<int64_t> read_samples(const Layout& layout, nb::bytes header, nb::list path_list, nb::handle corner_table,
                                  std::vector<int64_t> window, nb::handle out,
                                  const std::optional<std::pair<std::string, std::string>>& cast, int threads,
                                  nb::handle check) {
    Samples samples{layout, {header.c_str(), header.size()}, window,
                    cast ? Transfer(cast->first, cast->second) : Transfer(layout.item_bytes)};
    require(int(window.size()) == layout.rank() && layout.shape == layout.chunk_shape && layout.filters.empty() &&
                samples.transfer.from_bytes == layout.item_bytes,
            "the samples are not plain arrays");
    std::vector<std::string> paths;
    for (nb::handle path : path_list) paths.emplace_back(nb::cast<nb::bytes>(path).c_str());
    int64_t count = paths.size(), slot_bytes = samples.transfer.to_bytes;
    for (int64_t side : window) require(!__builtin_mul_overflow(slot_bytes, side, &slot_bytes), "the window is too large");
    Borrowed corner_column(corner_table), slots(out, Borrowed::output);
    const int64_t* corners = corner_column.column<int64_t>(count * layout.rank());
    require(slot_bytes > 0 && slots.size() / slot_bytes == count, "the batch does not match its samples");

    std::vector<uint8_t> done(count);
    WithoutGil released;
    Poll poll = released.poll(check), nothing = [] {};
    // With a few large samples for each thread, all would wait for the last one.
    bool split_samples = count < threads || (count < 8 * threads && slot_bytes / threads >= worth_splitting_bytes);
    auto task = [&](int64_t i, int) {
        done[i] = samples.read(paths[i], corners + i * layout.rank(), slots.bytes() + i * slot_bytes,
                               {split_samples ? threads : 1, INT64_MAX}, split_samples ? poll : nothing);
    };
    parallel_for(count, split_samples ? 1 : threads, std::ref(task), poll);
    std::vector<int64_t> left;
    for (int64_t i = 0; i < count; ++i)
        if (!done[i]) left.push_back(i);
    return left;
}

}  // namespace

void bind_samples(nb::module_& module) {
    using namespace nb::literals;
    module.def("read_samples", read_samples, "layout"_a, "header"_a, "paths"_a, "corners"_a, "window"_a, "out"_a,
               "cast"_a.none(), "threads"_a, "check"_a.none());
}

}  // namespace slabwise
