// The arguments that the bindings of reads share.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "device/sink.h"
#include "plan/pipeline.h"
#include "python/support.h"

namespace slabwise {

using Cast = std::optional<std::pair<std::string, std::string>>;  // NumPy's names of two types, or of a type and a fold
using Settings = std::tuple<int, int64_t, int64_t>;

// For one call from Python.
inline Budget budget_of(const Settings& settings) {
    admission.begin_call();
    return {std::max(std::get<0>(settings), 1), std::get<1>(settings), std::get<2>(settings)};
}

inline Transfer transfer_for(const Layout& layout, const Cast& cast) {
    Transfer transfer = cast ? Transfer(cast->first, cast->second) : Transfer(layout.item_bytes);
    require(transfer.from_bytes == layout.item_bytes, "the cast is for another type");
    return transfer;
}

// Strided elements in a device's buffer.
struct OnDevice {
    device::Buffer buffer;
    int64_t offset;
    std::vector<Py_ssize_t> shape, strides;
    int64_t item_bytes;
};

// What a read fills: an object with the buffer protocol, or an OnDevice.
class Result {
public:
    explicit Result(nb::handle out);

    // With the place of its first element, in bytes from that of the result.
    Request request(const Layout& layout, const Transfer& transfer, int64_t shift = 0, int64_t item = 0) const;
    bool is_on_device() const { return !host_; }

    std::vector<Py_ssize_t> shape, strides;
    int64_t item_bytes, bytes;

private:
    std::shared_ptr<Borrowed> host_;
    device::Buffer buffer_ = 0;
    int64_t offset_ = 0;
};

// The sink of one call: the host's memory, or with `staging` a device's.
class ResultSink {
public:
    explicit ResultSink(device::Staging* staging) : staging_(staging) {
        if (staging) device_.emplace(*staging);
    }

    operator Sink&() { return device_ ? static_cast<Sink&>(*device_) : memory_; }

    // Waits for the device, and gives the faults that it has found.
    std::vector<Fault> finish() { return staging_ ? staging_->finish(1) : std::vector<Fault>(); }

private:
    device::Staging* staging_;
    MemorySink memory_;
    std::optional<device::DeviceSink> device_;
};

// A read-only NumPy array with a copy of the numbers.
inline nb::object as_table(const void* numbers, size_t rows, size_t columns) {
    nb::bytes copy(numbers, rows * columns * sizeof(int64_t));
    return nb::module_::import_("numpy").attr("frombuffer")(copy, "i8").attr("reshape")(rows, columns);
}

// Pairs of an item's number and its exception.
nb::list as_list(const std::vector<Fault>& faults);

}  // namespace slabwise
