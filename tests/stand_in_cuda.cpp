// A stand-in for libcuda.so.1 that is stricter than hardware. Its device addresses fault if the host touches them, its
// copies happen only once waited for, and it checks bounds and that a context is current.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace {

enum Result { success = 0, invalid_value = 1, out_of_memory = 2, invalid_context = 201, not_found = 500 };
constexpr uint64_t device_bit = uint64_t(1) << 60, capacity = 512 << 20;

struct Copy2D {
    struct Side {
        size_t x, y;
        int memory_type;
        char* host;
        uint64_t device;
        void* array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

std::mutex mutex;
std::map<uint64_t, size_t> allocations;
std::deque<std::function<void()>> queue;
uint64_t used = 0, queued = 0, done = 0;
thread_local int contexts = 0;

void run_until(uint64_t count) {
    for (; done < count; ++done, queue.pop_front()) queue.front()();
}

char* resolve(uint64_t address, size_t bytes) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin() || address + bytes > std::prev(after)->first + std::prev(after)->second) return nullptr;
    return reinterpret_cast<char*>(address ^ device_bit);
}

int enqueue(char* to, size_t to_pitch, const char* from, size_t from_pitch, size_t width, size_t height) {
    if (!to || !from || width > to_pitch || width > from_pitch) return invalid_value;
    ++queued;
    queue.push_back([=] {
        for (size_t row = 0; row < height; ++row) std::memcpy(to + row * to_pitch, from + row * from_pitch, width);
    });
    return success;
}

int enqueue(const Copy2D* copy) {
    auto start = [&](const Copy2D::Side& side) -> char* {
        if (side.x || side.y || side.pitch > INT32_MAX) return nullptr;
        return side.memory_type == 1 ? side.host : resolve(side.device, (copy->height - 1) * side.pitch + copy->width);
    };
    return enqueue(start(copy->to), copy->to.pitch, start(copy->from), copy->from.pitch, copy->width, copy->height);
}

#define ANYWHERE(name, parameters, ...) \
    {#name, (void*)+[] parameters -> int { std::lock_guard lock(mutex); __VA_ARGS__; return success; }}
#define IN_CONTEXT(name, parameters, ...) ANYWHERE(name, parameters, if (!contexts) return invalid_context; __VA_ARGS__)

const std::map<std::string, void*> functions = {
    ANYWHERE(cuInit, (unsigned), ),
    ANYWHERE(cuDriverGetVersion, (int* version), *version = 13000),
    ANYWHERE(cuDeviceGetCount, (int* count), *count = 1),
    ANYWHERE(cuDeviceGet, (int* device, int number), *device = number),
    ANYWHERE(cuDeviceGetName, (char* name, int room, int), std::strncpy(name, "Stand-in", room)),
    ANYWHERE(cuDeviceTotalMem, (size_t* bytes, int), *bytes = capacity),
    ANYWHERE(cuDevicePrimaryCtxRetain, (void** context, int), *context = &mutex),
    ANYWHERE(cuCtxPushCurrent, (void* context), if (context != &mutex) return invalid_context; ++contexts),
    IN_CONTEXT(cuCtxPopCurrent, (void** context), *context = &mutex; --contexts),
    IN_CONTEXT(cuCtxSynchronize, (), run_until(queued)),
    IN_CONTEXT(cuStreamCreate, (void** stream, unsigned), *stream = &queue),
    IN_CONTEXT(cuStreamSynchronize, (void*), run_until(queued)),
    IN_CONTEXT(cuEventCreate, (uint64_t** event, unsigned), *event = new uint64_t(0)),
    IN_CONTEXT(cuEventRecord, (uint64_t* event, void*), *event = queued),
    IN_CONTEXT(cuEventSynchronize, (uint64_t* event), run_until(*event)),
    IN_CONTEXT(cuEventDestroy, (uint64_t* event), delete event),
    IN_CONTEXT(cuMemAlloc, (uint64_t* address, size_t bytes),
               if (!bytes) return invalid_value;
               if (bytes > capacity - used) return out_of_memory;
               *address = uint64_t(std::aligned_alloc(256, bytes)) | device_bit;
               used += allocations[*address] = bytes),
    IN_CONTEXT(cuMemFree, (uint64_t address),
               if (!allocations.count(address)) return invalid_value;
               run_until(queued);
               used -= allocations[address];
               allocations.erase(address);
               std::free(reinterpret_cast<void*>(address ^ device_bit))),
    IN_CONTEXT(cuMemHostAlloc, (void** memory, size_t bytes, unsigned),
               if (bytes > capacity) return out_of_memory;
               *memory = std::aligned_alloc(256, bytes)),
    IN_CONTEXT(cuMemFreeHost, (void* memory), std::free(memory)),
    IN_CONTEXT(cuPointerGetAttribute, (int* ordinal, int, uint64_t address),
               if (!resolve(address, 0)) return invalid_value;
               *ordinal = 0),
    IN_CONTEXT(cuMemcpyHtoDAsync, (uint64_t to, char* from, size_t n, void*), return enqueue(resolve(to, n), n, from, n, n, 1)),
    IN_CONTEXT(cuMemcpyDtoHAsync, (char* to, uint64_t from, size_t n, void*), return enqueue(to, n, resolve(from, n), n, n, 1)),
    IN_CONTEXT(cuMemcpyDtoDAsync, (uint64_t to, uint64_t from, size_t n, void*),
               return enqueue(resolve(to, n), n, resolve(from, n), n, n, 1)),
    IN_CONTEXT(cuMemcpy2DAsync, (const Copy2D* copy, void*), return enqueue(copy)),
    IN_CONTEXT(cuMemcpy2DUnaligned, (const Copy2D* copy), return enqueue(copy)),
};

}  // namespace

extern "C" int cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, int* status) {
    auto found = functions.find(name);
    *function = found == functions.end() ? nullptr : found->second;
    if (std::string(name) == "cuGetProcAddress") *function = reinterpret_cast<void*>(cuGetProcAddress_v2);
    if (status) *status = *function ? 0 : 1;
    return *function ? success : not_found;
}
