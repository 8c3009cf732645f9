// A device's driver, the staging of one call, and copies.
#include <nanobind/stl/array.h>
#include <nanobind/stl/unique_ptr.h>

#include "device/copies.h"
#include "python/reads.h"

namespace slabwise {
namespace {

using device::Buffer, device::Driver, device::Staging;

device::FindFunction finding(nb::callable find) {
    return [find](const char* name) { return nb::cast<uint64_t>(find(name)); };
}

// For a few bytes, or page-locked ones, which need no staging.
template <class Copy>
void copy_at_once(Driver& driver, Copy copy) {
    WithoutGil released;
    std::unique_ptr<device::Queue> queue = driver.lend();
    {
        device::Entered entered(*queue);
        copy(*queue), queue->wait();
    }
    driver.take_back(std::move(queue));
}

// One side of a copy: an OnDevice, or an array of the host.
struct Side {
    Side(nb::handle given, int flags) {
        if (nb::isinstance<OnDevice>(given)) {
            place = nb::cast<const OnDevice&>(given);
            return;
        }
        const Py_buffer& view = host.emplace(given, flags).view;
        place = {0, 0, {view.shape, view.shape + view.ndim}, {view.strides, view.strides + view.ndim}, view.itemsize};
    }

    std::optional<Borrowed> host;
    OnDevice place;
};

void copy_strided(Staging& staging, nb::handle target, nb::handle source, const Cast& cast, int threads) {
    Side to(target, Borrowed::strided_output), from(source, PyBUF_STRIDES);
    const Transfer transfer = cast ? Transfer(cast->first, cast->second) : Transfer(from.place.item_bytes);
    require(to.place.shape == from.place.shape && to.place.shape.size() <= Box::max_rank && !(to.host && from.host) &&
                to.place.item_bytes == transfer.to_bytes && from.place.item_bytes == transfer.from_bytes,
            "the two sides do not match");
    Box box{from.place.offset, to.place.offset, true, 0, {}};
    for (size_t axis = 0; axis < to.place.shape.size(); ++axis) {
        Loop loop{to.place.shape[axis], from.place.strides[axis], to.place.strides[axis], nullptr, nullptr};
        require(loop.count > 0, "there is nothing to copy");
        if (loop.count == 1) continue;
        if (const Loop* outer = box.rank ? &box.loops[box.rank - 1] : nullptr;
            outer && outer->from_step == loop.count * loop.from_step && outer->to_step == loop.count * loop.to_step)
            loop.count *= outer->count, --box.rank;
        box.loops[box.rank++] = loop;
    }
    if (!box.rank) box.loops[box.rank++] = {1, transfer.from_bytes, transfer.to_bytes, nullptr, nullptr};
    WithoutGil released;
    if (from.host) device::upload(staging, from.host->bytes(), to.place.buffer, box, transfer, threads);
    else if (to.host) device::download(staging, from.place.buffer, to.host->bytes(), box, transfer, threads);
    else device::copy_within(staging, from.place.buffer, to.place.buffer, box, transfer);
}

}  // namespace

void bind_devices(nb::module_& module) {
    using namespace nb::literals;
    nb::list names;
    for (const char* name : device::kernel_names) names.append(name);
    module.attr("KERNELS") = nb::tuple(names), module.attr("MOST_LANES") = int(device::MOVING_LANES);
    nb::class_<Driver>(module, "Driver")
        .def_static("cuda",
                    [](nb::callable find, uint64_t context) { return device::cuda_driver(finding(find), context); })
        .def_static("opencl",
                    [](nb::callable find, uint64_t queue) { return device::opencl_driver(finding(find), queue); })
        .def_rw("kernels", &Driver::kernels)
        .def_rw("casts", &Driver::casts)
        .def("upload",
             [](Driver& driver, Buffer to, int64_t offset, nb::handle source) {
                 Borrowed from(source);
                 copy_at_once(driver, [&](auto& queue) { queue.upload(to, offset, from.bytes(), from.size()); });
             })
        .def("download", [](Driver& driver, nb::handle target, Buffer from, int64_t offset) {
            Borrowed to(target, Borrowed::output);
            copy_at_once(driver, [&](auto& queue) { queue.download(to.bytes(), from, offset, to.size()); });
        });
    nb::class_<OnDevice>(module, "OnDevice")
        .def("__init__", [](OnDevice* self, Buffer buffer, int64_t offset, std::vector<Py_ssize_t> shape,
                            std::vector<Py_ssize_t> strides, int64_t item_bytes) {
            require(shape.size() == strides.size(), "each axis needs a stride");
            new (self) OnDevice{buffer, offset, std::move(shape), std::move(strides), item_bytes};
        });
    nb::class_<Staging>(module, "Staging")
        .def(
            "__init__",
            [](Staging* self, Driver& driver, nb::handle host, int64_t host_start, Buffer stage, int64_t start,
               int slots, int64_t slot_bytes, int64_t scratch_bytes, bool decodes) {
                Borrowed memory(host, Borrowed::output);
                require(slots > 0 && slot_bytes >= 8192 && (slot_bytes | scratch_bytes | start) % 256 == 0 &&
                            host_start >= 0 && slots * slot_bytes <= memory.size() - host_start,
                        "the slots do not fit their memory");
                new (self) Staging(driver, memory.bytes() + host_start, stage, start,
                                   {slots, slot_bytes, scratch_bytes}, decodes);
            },
            nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
        .def("copy", copy_strided, "target"_a, "source"_a, "cast"_a.none(), "threads"_a)
        .def("close", [](Staging& staging) { return without_gil([&] { return staging.close(); }); });
}

}  // namespace slabwise
