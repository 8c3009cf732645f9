// Export through Arrow's C device data interface. The structs restate that ABI.
#include <memory>
#include <vector>

#include "python/support.h"

namespace slabwise {
namespace {

struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void** buffers;
    ArrowArray** children;
    ArrowArray* dictionary;
    void (*release)(ArrowArray*);
    void* private_data;
};

struct ArrowDeviceArray {
    ArrowArray array;
    int64_t device_id;
    int32_t device_type;
    void* sync_event;  // always null: no work is pending on an array that a user holds
    int64_t reserved[3];
};

// What one ArrowArray points to. Each child has its own, since a consumer may move a child out and keep it.
struct Held {
    PyObject* owner = nullptr;
    std::vector<const void*> buffers;
    std::vector<ArrowArray> below;  // the children, then the dictionary
    std::vector<ArrowArray*> children;

    ~Held() {
        for (ArrowArray& array : below)
            if (array.release) array.release(&array);
        if (owner) release_from_anywhere(owner);
    }
};

void fill(ArrowArray& array, const nb::tuple& fields) {
    require(fields.size() == 7, "an array has seven fields");
    auto held = std::make_unique<Held>();
    held->owner = nb::object(fields[0]).release().ptr();
    for (nb::handle address : nb::object(fields[4]))
        held->buffers.push_back(reinterpret_cast<void*>(nb::cast<uintptr_t>(address)));
    nb::object children = fields[5], dictionary = fields[6];
    size_t count = nb::len(children);
    held->below.resize(count + 1);
    for (size_t i = 0; i < count; ++i) {
        fill(held->below[i], nb::cast<nb::tuple>(children[i]));
        held->children.push_back(&held->below[i]);
    }
    if (!dictionary.is_none()) fill(held->below[count], nb::cast<nb::tuple>(dictionary));
    auto release = [](ArrowArray* self) {
        delete static_cast<Held*>(self->private_data);
        self->release = nullptr;
    };
    array = {nb::cast<int64_t>(fields[1]),
             nb::cast<int64_t>(fields[2]),
             nb::cast<int64_t>(fields[3]),
             int64_t(held->buffers.size()),
             int64_t(count),
             held->buffers.data(),
             held->children.data(),
             dictionary.is_none() ? nullptr : &held->below[count],
             release,
             held.get()};
    held.release();
}

nb::capsule export_arrow(const nb::tuple& fields, int32_t device_type, int64_t device_id) {
    auto* exported = new ArrowDeviceArray{{}, device_id, device_type, nullptr, {}};
    nb::capsule capsule(exported, "arrow_device_array", [](void* held) noexcept {
        auto* exported = static_cast<ArrowDeviceArray*>(held);
        if (exported->array.release) exported->array.release(&exported->array);  // no consumer moved it out
        delete exported;
    });
    fill(exported->array, fields);
    return capsule;
}

}  // namespace

void bind_arrow(nb::module_& module) { module.def("export_arrow", export_arrow); }

}  // namespace slabwise
