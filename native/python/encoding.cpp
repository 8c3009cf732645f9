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
    int64_t nbytes;  // of all results
};

// A larger chunk's result has memory of its own, and its thread's buffers are not kept.
constexpr int64_t most_small_bytes = 4 << 20;

// It keeps its threads' states and buffers from one batch to the next, so only one thread at a time may use it.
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
        std::vector<Encoded> results(chunks.size());
        std::swap(batch_, last_batch_);
        if (batch_.use_count() != 1) batch_ = std::make_shared<Scratch>();
        {
            WithoutGil released(check);
            if (chunk_bytes_ <= most_small_bytes)
                batch_->reserve(chunks.size() * (chunk_bytes_ + chunk_bytes_ / 32 + 64));
            used_bytes_ = 0;
            while (int(seats_.size()) < std::max(threads, 1)) seats_.emplace_back(steps_);
            auto task = [&](int64_t i, int seat) { results[i] = encode_one(chunks[i].view, seats_[seat]); };
            parallel_for(chunks.size(), threads, std::ref(task));
        }
        return {std::move(results), batch_, used_bytes_};
    }

private:
    struct Seat {
        explicit Seat(const std::vector<Encoding>& steps) : encoders(steps) {}
        Encoders encoders;
        Scratch gathered;
    };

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

    Encoded encode_one(const Py_buffer& view, Seat& seat) {
        const uint8_t* data = gathered(view, seat.gathered);
        int64_t bytes = chunk_bytes_, size = view.itemsize;
        if (skips_fill_ && !std::memcmp(data, fill_.data(), size) && !std::memcmp(data, data + size, bytes - size))
            return {};
        seat.encoders.apply(data, bytes);
        Encoded result{nullptr, bytes, nullptr};
        if (int64_t end = used_bytes_ += bytes; batch_->data() && end <= batch_->capacity()) {
            result.data = static_cast<uint8_t*>(std::memcpy(batch_->data() + end - bytes, data, bytes));
        } else {
            result.own = std::make_shared<Scratch>();
            result.data = static_cast<uint8_t*>(std::memcpy(result.own->reserve_to_fill(bytes), data, bytes));
        }
        if (chunk_bytes_ > most_small_bytes) seat.gathered.release(), seat.encoders.release_stages();
        return result;
    }

    std::vector<Encoding> steps_;
    std::vector<int64_t> shape_;
    std::string fill_;
    bool skips_fill_;
    int64_t chunk_bytes_;
    std::deque<Seat> seats_;
    std::shared_ptr<Scratch> batch_, last_batch_;  // one is filled while the other is stored
    std::atomic<int64_t> used_bytes_{0};
};

}  // namespace

void bind_encoding(nb::module_& module) {
    using namespace nb::literals;
    nb::class_<EncodedBatch>(module, "EncodedBatch")
        .def("__getitem__", &EncodedBatch::at)
        .def_ro("nbytes", &EncodedBatch::nbytes);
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
