// Chunks, gathered from NumPy's arrays and encoded on the core's threads.
#include <nanobind/ndarray.h>

#include <atomic>
#include <deque>

#include "codecs/encoders.h"
#include "codecs/zstd_filter.h"
#include "python/reads.h"

namespace slabwise {
namespace {

struct Encoded {
    const uint8_t* data = nullptr;  // null for a chunk that is left out
    int64_t bytes = 0;
    std::shared_ptr<Scratch> own;  // null if it lies in the batch's buffer
};

// Python's objects are made one at a time, by the thread that stores them. Whatever other threads got from malloc would
// stay behind in an arena for each.
struct EncodedBatch {
    nb::object at(size_t index) const {
        const Encoded& result = results.at(index);
        if (!result.data) return nb::none();
        if (!result.own) return nb::bytes(result.data, result.bytes);
        using Owner = std::shared_ptr<Scratch>;
        nb::capsule owner(new Owner(result.own), [](void* own) noexcept { delete static_cast<Owner*>(own); });
        return nb::cast(nb::ndarray<nb::numpy, uint8_t>(result.own->data(), {size_t(result.bytes)}, owner));
    }

    std::vector<Encoded> results;
    std::shared_ptr<Scratch> buffer;
};

// The results of larger chunks are never copied for Python, and so each needs memory of its own.
constexpr int64_t most_small_bytes = 4 << 20;

// Several threads may call it at once. It keeps its states and buffers for later calls, since mapping and unmapping
// memory holds up all threads.
class ChunkEncoder {
public:
    ChunkEncoder(const std::vector<std::tuple<Codec, int64_t, int64_t, int>>& steps, std::vector<int64_t> shape,
                 nb::bytes fill, bool skips_fill)
        : shape_(std::move(shape)), fill_(view_of(fill)), skips_fill_(skips_fill), chunk_bytes_(fill_.size()) {
        for (auto [codec, element_bytes, option, level] : steps)
            steps_.push_back({codec, element_bytes, option, level});
        require(chunk_bytes_ > 0 && shape_.size() <= Box::max_rank, "a chunk needs a shape and a fill value");
        for (int64_t side : shape_)
            require(side > 0 && !__builtin_mul_overflow(chunk_bytes_, side, &chunk_bytes_) &&
                        chunk_bytes_ <= Encoders::largest_chunk_bytes,
                    "impossible chunks");
    }

    EncodedBatch encode(nb::list arrays, int threads, nb::handle check) {
        std::deque<Borrowed> chunks;
        for (nb::handle array : arrays) {
            const Py_buffer& view = chunks.emplace_back(array, PyBUF_STRIDES).view;
            require(view.ndim == int(shape_.size()) && view.itemsize == int64_t(fill_.size()) &&
                        std::equal(shape_.begin(), shape_.end(), view.shape,
                                   [](int64_t side, int64_t size) { return size > 0 && size <= side; }),
                    "an array does not fit the chunks");
        }
        std::vector<std::shared_ptr<Seat>> seats(std::clamp<int64_t>(chunks.size(), 1, std::max(threads, 1)));
        EncodedBatch batch{std::vector<Encoded>(chunks.size()), nullptr};
        {
            nb::ft_lock_guard lock(mutex_);
            for (auto& seat : seats) seat = unused(seats_, steps_);
            if (chunk_bytes_ <= most_small_bytes) batch.buffer = unused(buffers_);
            else for (Encoded& result : batch.results) result.own = unused(buffers_);
            // The rest are held for long, as in a shard, and are freed by whoever holds them.
            while (buffers_.size() > 2 * seats_.size() + 1) buffers_.pop_front();
        }
        {
            WithoutGil released(check);
            if (batch.buffer) batch.buffer->reserve(chunks.size() * (chunk_bytes_ + chunk_bytes_ / 32 + 64));
            std::atomic<int64_t> used_bytes{0};
            auto task = [&](int64_t i, int seat) {
                auto [data, bytes] = encoded(chunks[i].view, *seats[seat]);
                if (data) keep(data, bytes, batch.results[i], batch.buffer.get(), used_bytes += bytes);
            };
            parallel_for(chunks.size(), seats.size(), std::ref(task));
        }
        return batch;
    }

private:
    struct Seat {
        explicit Seat(const std::vector<Encoding>& steps) : encoders(steps) {}
        Encoders encoders;
        Scratch gathered;
    };

    template <class T, class... Arguments>
    static std::shared_ptr<T> unused(std::deque<std::shared_ptr<T>>& all, const Arguments&... arguments) {
        for (auto& each : all)
            if (each.use_count() == 1) return std::atomic_thread_fence(std::memory_order_acquire), each;
        return all.emplace_back(std::make_shared<T>(arguments...));
    }

    // In C order, with the fill value past the array's edge.
    const uint8_t* gathered(const Py_buffer& view, Scratch& scratch) const {
        auto* from = static_cast<const uint8_t*>(view.buf);
        Loop loops[Box::max_rank];
        int64_t step = view.itemsize;
        bool is_in_place = view.len == chunk_bytes_;
        for (int axis = view.ndim - 1; axis >= 0; step *= shape_[axis--]) {
            loops[axis] = {view.shape[axis], view.strides[axis], step, nullptr, nullptr};
            is_in_place &= shape_[axis] == 1 || view.strides[axis] == step;
        }
        if (is_in_place) return from;
        uint8_t* to = scratch.reserve_to_fill(chunk_bytes_);
        if (view.len < chunk_bytes_) FillBytes(fill_, scratch).copy(0, chunk_bytes_, to);
        Transfer(view.itemsize).run(loops[0], loops + 1, view.ndim - 1, from, to);
        return to;
    }

    // Null for a chunk that is left out. The bytes last until the seat's next chunk.
    std::pair<const uint8_t*, int64_t> encoded(const Py_buffer& view, Seat& seat) const {
        const uint8_t* data = gathered(view, seat.gathered);
        int64_t bytes = chunk_bytes_, size = view.itemsize;
        if (skips_fill_ && !std::memcmp(data, fill_.data(), size) && !std::memcmp(data, data + size, bytes - size))
            return {};
        seat.encoders.apply(data, bytes);
        return {data, bytes};
    }

    // In the batch's buffer up to `end`, if there is room.
    static void keep(const uint8_t* data, int64_t bytes, Encoded& result, Scratch* buffer, int64_t end) {
        uint8_t* to;
        if (buffer && end <= buffer->capacity()) {
            to = buffer->data() + end - bytes;
        } else {
            if (!result.own) result.own = std::make_shared<Scratch>();
            // Whoever holds the result counts only its bytes. A little room to spare lets the next one fit too.
            if (int64_t room = result.own->capacity(); room < bytes || room > bytes + bytes / 4)
                result.own->release(), result.own->reserve_to_fill(bytes + bytes / 16);
            to = result.own->data();
        }
        result.data = static_cast<uint8_t*>(std::memcpy(to, data, bytes)), result.bytes = bytes;
    }

    std::vector<Encoding> steps_;
    std::vector<int64_t> shape_;
    std::string fill_;
    bool skips_fill_;
    int64_t chunk_bytes_;
    nb::ft_mutex mutex_;  // guards both lists where there is no GIL
    std::deque<std::shared_ptr<Seat>> seats_;
    std::deque<std::shared_ptr<Scratch>> buffers_;
};

}  // namespace

void bind_encoding(nb::module_& module) {
    using namespace nb::literals;
    nb::class_<EncodedBatch>(module, "EncodedBatch").def("__getitem__", &EncodedBatch::at);
    nb::class_<ChunkEncoder>(module, "ChunkEncoder")
        .def(nb::init<const std::vector<std::tuple<Codec, int64_t, int64_t, int>>&, std::vector<int64_t>, nb::bytes,
                      bool>())
        .def("encode", &ChunkEncoder::encode, "arrays"_a, "threads"_a, "check"_a = nb::none());
    module.def("wrap_zstd_filter", [](uintptr_t plugin) {
        return reinterpret_cast<uintptr_t>(wrap_zstd_filter(reinterpret_cast<const void*>(plugin)));
    });
    module.def("use_zstd_checksums", use_zstd_checksums);
}

}  // namespace slabwise
