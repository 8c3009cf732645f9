// DLPack capsules, in the legacy form and in version 1. The structs restate that ABI.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/support.h"

namespace slabwise {
namespace {

struct Tensor {
    void* data;
    int32_t device_type, device_id, ndim;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct Legacy {
    static constexpr const char *name = "dltensor", *used_name = "used_dltensor";
    Tensor tensor;
    void* context;
    void (*deleter)(Legacy*);
};

struct Versioned {
    static constexpr const char *name = "dltensor_versioned", *used_name = "used_dltensor_versioned";
    uint32_t major, minor;
    void* context;
    void (*deleter)(Versioned*);
    uint64_t flags;
    Tensor tensor;
};

using Sizes = std::vector<int64_t>;
using Description = std::tuple<uintptr_t, uint64_t, std::pair<int32_t, int32_t>, std::tuple<uint8_t, uint8_t, uint16_t>,
                               Sizes, std::optional<Sizes>, uint64_t>;

template <class Managed>
nb::object export_as(nb::handle owner, const Description& description) {
    // Freed by the deleter, which the consumer calls, or else the capsule.
    struct Held {
        Managed managed{};
        Sizes shape, strides;
        PyObject* owner;
    };
    auto& [data, byte_offset, device, type, shape, strides, flags] = description;
    require(strides && strides->size() == shape.size(), "the strides do not match the shape");
    auto* held = new Held{{}, shape, *strides, owner.inc_ref().ptr()};
    Managed& managed = held->managed;
    managed.tensor = {reinterpret_cast<void*>(data), device.first,      device.second,     int32_t(shape.size()),
                      std::get<0>(type),             std::get<1>(type), std::get<2>(type), held->shape.data(),
                      held->strides.data(),          byte_offset};
    managed.context = held;
    managed.deleter = [](Managed* self) {
        auto* held = static_cast<Held*>(self->context);
        release_from_anywhere(held->owner);
        delete held;
    };
    if constexpr (std::is_same_v<Managed, Versioned>) managed.major = 1, managed.minor = 0, managed.flags = flags;
    PyObject* capsule = PyCapsule_New(&managed, Managed::name, [](PyObject* capsule) {
        if (!PyCapsule_IsValid(capsule, Managed::name)) return;  // a consumer renamed it, and owns the tensor
        auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::name));
        unused->deleter(unused);
    });
    if (capsule) return nb::steal(capsule);
    managed.deleter(&managed);
    throw nb::python_error();
}

template <class Managed>
std::pair<nb::object, Description> import_as(nb::handle capsule) {
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::name));
    PyCapsule_SetName(capsule.ptr(), Managed::used_name);
    nb::capsule owner(managed, [](void* held) noexcept {
        auto* managed = static_cast<Managed*>(held);
        nb::error_scope keep_pending_error;
        if (managed->deleter) managed->deleter(managed);
    });
    uint64_t flags = 0;
    if constexpr (std::is_same_v<Managed, Versioned>) {
        require(managed->major == 1, "its major version is not 1");
        flags = managed->flags;
    }
    const Tensor& tensor = managed->tensor;
    require(tensor.ndim >= 0 && tensor.ndim <= 64, "it has too many axes");
    std::optional<Sizes> strides;
    if (tensor.strides) strides.emplace(tensor.strides, tensor.strides + tensor.ndim);
    return {owner,
            {uintptr_t(tensor.data), tensor.byte_offset, {tensor.device_type, tensor.device_id},
             {tensor.type_code, tensor.type_bits, tensor.type_lanes}, Sizes(tensor.shape, tensor.shape + tensor.ndim),
             strides, flags}};
}

}  // namespace

void bind_dlpack(nb::module_& module) {
    module.def("export_dlpack", [](nb::handle owner, const Description& tensor, bool versioned) {
        return versioned ? export_as<Versioned>(owner, tensor) : export_as<Legacy>(owner, tensor);
    });
    module.def("import_dlpack", [](nb::handle capsule) {
        if (PyCapsule_IsValid(capsule.ptr(), Versioned::name)) return import_as<Versioned>(capsule);
        require(PyCapsule_IsValid(capsule.ptr(), Legacy::name), "it is no capsule, or one that was already used");
        return import_as<Legacy>(capsule);
    });
}

}  // namespace slabwise
