// A stand-in for libcuda.so.1 with two GPUs, which is stricter than hardware. Its device addresses fault if the host
// touches them, a copy happens only once something waits for its own stream, and it checks bounds, contexts and the
// rules of stream capture. It runs slabwise's own kernels, with one lane in a group, and counts what it is asked.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace kernels {
thread_local int group;
using i64 = long long;
using u64 = unsigned long long;
#define CASTS
#define KERNEL
#define FUNCTION static inline
#define GLOBAL
#define LOCAL
#define SHARED
#define LANE 0
#define LANES(count) 1
#define GROUP group
#define SYNC()
#define CLAIM(place, value) (!*(place) && (*(place) = value))
#define ALIGNED alignas(16)
#include "kernels/platform.h"
#include "kernels/tables.h"
#include "kernels/lz4.c"
#include "kernels/inflate.c"
#include "kernels/store.c"
using Function = void (*)(PARAMETERS);
const std::map<std::string, Function> all = {{"lz4", lz4},         {"bitshuffle_lz4", bitshuffle_lz4},
                                             {"inflate", inflate}, {"unshuffle_bits", unshuffle_bits},
                                             {"store", store}};
}  // namespace kernels

namespace {

enum Result {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    invalid_context = 201,
    invalid_handle = 400,
    not_found = 500,
    capture_unsupported = 900,
    capture_invalidated = 901,
};
enum CaptureMode { global, thread_only, relaxed };
constexpr uint64_t device_bit = uint64_t(1) << 60, capacity = 512 << 20;
constexpr int gpu_count = 2;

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

struct Stream {
    std::deque<std::function<void()>> pending;
    uint64_t done = 0;
    bool capturing = false, invalidated = false;
    int capture_mode = global;
    std::thread::id capturer;

    uint64_t end() const { return done + pending.size(); }
    void run_until(uint64_t count) {
        for (; done < count; ++done, pending.pop_front()) pending.front()();
    }
};

struct Gpu {
    bool active = false;
    uint64_t used = 0;
    std::list<Stream> streams{1};  // the first is the legacy stream
};

struct Event {
    Gpu* gpu;
    std::vector<std::pair<Stream*, uint64_t>> places;
};

struct Allocation {
    size_t bytes;
    Gpu* gpu;
};

std::mutex mutex;
Gpu gpus[gpu_count];
std::map<uint64_t, Allocation> allocations;
std::map<std::string, int64_t> counts;
bool is_idle = false;  // it then has no limit and drops all queued work, so only the host's share takes time
thread_local std::vector<Gpu*> contexts;
thread_local int thread_mode = global;

// Null unless the stream belongs to the current context.
Stream* find(void* handle) {
    auto& streams = contexts.back()->streams;
    if (uintptr_t(handle) <= 2) return &streams.front();
    for (Stream& stream : streams)
        if (&stream == handle) return &stream;
    return nullptr;
}

// Covering a whole context conflicts with every capture in it, whatever the modes.
bool breaks_capture(Gpu& gpu) {
    bool broken = false;
    for (Stream& stream : gpu.streams)
        if (stream.capturing) broken = stream.invalidated = true;
    return broken;
}

// For the calls that CUDA names "potentially unsafe".
bool is_prohibited() {
    bool broken = false;
    for (Gpu& gpu : gpus)
        for (Stream& stream : gpu.streams) {
            if (!stream.capturing || thread_mode == relaxed || stream.capture_mode == relaxed) continue;
            if (stream.capturer == std::this_thread::get_id() || (thread_mode == global && stream.capture_mode == global))
                broken = stream.invalidated = true;
        }
    return broken;
}

void drain(Gpu& gpu) {
    for (Stream& stream : gpu.streams) stream.run_until(stream.end());
}

const Allocation* holder(uint64_t address, size_t bytes) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    auto& [start, allocation] = *std::prev(after);
    return address + bytes > start + allocation.bytes ? nullptr : &allocation;
}

char* resolve(uint64_t address, size_t bytes) {
    return holder(address, bytes) ? reinterpret_cast<char*>(address ^ device_bit) : nullptr;
}

int enqueue(void* handle, char* to, size_t to_pitch, const char* from, size_t from_pitch, size_t width, size_t height) {
    Stream* stream = find(handle);
    if (!stream) return invalid_handle;
    if (!to || !from || width > to_pitch || width > from_pitch) return invalid_value;
    if (is_idle) return success;
    stream->pending.push_back([=] {
        for (size_t row = 0; row < height; ++row) std::memcpy(to + row * to_pitch, from + row * from_pitch, width);
    });
    return success;
}

int launch(kernels::Function kernel, unsigned groups, void* handle, void** places) {
    Stream* stream = find(handle);
    if (!stream) return invalid_handle;
    int64_t given[6];
    for (int number = 0; number < 6; ++number) std::memcpy(given + number, places[number], 8);
    if (!groups || !holder(given[0], 0) || !holder(given[4], 0) || !holder(given[5], 0)) return invalid_value;
    if (is_idle) return success;
    stream->pending.push_back([=] {
        auto memory = [&](int number) { return reinterpret_cast<unsigned char*>(given[number] ^ device_bit); };
        for (kernels::group = 0; unsigned(kernels::group) < groups; ++kernels::group)
            kernel(memory(0), given[1], given[2], given[3], memory(4), memory(5));
    });
    return success;
}

int enqueue(void* handle, const Copy2D* copy) {
    if (copy->from.memory_type != copy->to.memory_type)
        counts[copy->from.memory_type == 1 ? "bytes in" : "bytes out"] += copy->width * copy->height;
    auto start = [&](const Copy2D::Side& side) -> char* {
        if (side.x || side.y || side.pitch > INT32_MAX) return nullptr;
        return side.memory_type == 1 ? side.host : resolve(side.device, (copy->height - 1) * side.pitch + copy->width);
    };
    return enqueue(handle, start(copy->to), copy->to.pitch, start(copy->from), copy->from.pitch, copy->width, copy->height);
}

#define ANYWHERE(name, parameters, ...) \
    {#name, (void*)+[] parameters -> int { std::lock_guard lock(mutex); ++counts[#name]; __VA_ARGS__; return success; }}
#define IN_CONTEXT(name, parameters, ...) \
    ANYWHERE(name, parameters, if (contexts.empty()) return invalid_context; Gpu& gpu = *contexts.back(); __VA_ARGS__)
#define UNSAFE(name, parameters, ...) \
    IN_CONTEXT(name, parameters, if (is_prohibited()) return capture_unsupported; __VA_ARGS__)
#define FIND_STREAM Stream* stream = find(handle); if (!stream) return invalid_handle

const std::map<std::string, void*> functions = {
    ANYWHERE(cuInit, (unsigned), ),
    ANYWHERE(cuDriverGetVersion, (int* version), *version = 13000),
    ANYWHERE(cuDeviceGetCount, (int* count), *count = gpu_count),
    ANYWHERE(cuDeviceGet, (int* device, int number), *device = number),
    ANYWHERE(cuDeviceGetName, (char* name, int room, int), std::strncpy(name, "Stand-in", room)),
    ANYWHERE(cuDeviceGetAttribute, (int* value, int attribute, int), *value = attribute == 75 ? 9 : 0),  // sm_90
    UNSAFE(cuModuleLoadData, (const void** module, const char* image),
           if (std::memcmp(image, "\177ELF", 4)) return invalid_value;
           *module = &kernels::all),
    IN_CONTEXT(cuModuleGetFunction, (kernels::Function* kernel, void*, const char* name),
               if (!kernels::all.count(name)) return not_found;
               *kernel = kernels::all.at(name)),
    IN_CONTEXT(cuLaunchKernel,
               (kernels::Function kernel, unsigned x, unsigned y, unsigned z, unsigned lanes, unsigned, unsigned,
                unsigned, void* handle, void** places, void**),
               if (!kernel || y * z != 1 || lanes % 32) return invalid_value;
               return launch(kernel, x, handle, places)),
    ANYWHERE(cuDeviceTotalMem, (size_t* bytes, int), *bytes = capacity),
    ANYWHERE(cuDevicePrimaryCtxRetain, (Gpu** context, int number), *context = &gpus[number]; gpus[number].active = true),
    ANYWHERE(cuDevicePrimaryCtxGetState, (int number, unsigned* flags, int* active), *flags = 0; *active = gpus[number].active),
    ANYWHERE(cuCtxPushCurrent, (Gpu* context),
             if (context < gpus || context >= gpus + gpu_count) return invalid_context;
             contexts.push_back(context)),
    IN_CONTEXT(cuCtxPopCurrent, (Gpu** context), *context = &gpu; contexts.pop_back()),
    IN_CONTEXT(cuCtxSynchronize, (), if (breaks_capture(gpu)) return capture_unsupported; drain(gpu)),
    ANYWHERE(cuCtxRecordEvent, (Gpu* gpu, Event* event),
             if (event->gpu != gpu) return invalid_handle;
             if (breaks_capture(*gpu)) return capture_unsupported;
             event->places.clear();
             for (Stream& stream : gpu->streams) event->places.emplace_back(&stream, stream.end())),
    IN_CONTEXT(cuStreamCreate, (Stream** stream, unsigned), *stream = &gpu.streams.emplace_back()),
    UNSAFE(cuStreamSynchronize, (void* handle), FIND_STREAM; stream->run_until(stream->end())),
    ANYWHERE(cuThreadExchangeStreamCaptureMode, (int* mode), std::swap(*mode, thread_mode)),
    IN_CONTEXT(cuStreamBeginCapture, (void* handle, int mode),
               FIND_STREAM;
               stream->capturing = true, stream->invalidated = false;
               stream->capture_mode = mode, stream->capturer = std::this_thread::get_id()),
    IN_CONTEXT(cuStreamEndCapture, (void* handle, void** graph),
               FIND_STREAM;
               stream->capturing = false, *graph = nullptr;
               if (stream->invalidated) return capture_invalidated),
    IN_CONTEXT(cuEventCreate, (Event** event, unsigned), *event = new Event{&gpu, {}}),
    IN_CONTEXT(cuEventRecord, (Event* event, void* handle),
               FIND_STREAM;
               if (event->gpu != &gpu) return invalid_handle;
               event->places = {{stream, stream->end()}}),
    UNSAFE(cuEventSynchronize, (Event* event), for (auto [stream, count] : event->places) stream->run_until(count)),
    IN_CONTEXT(cuEventDestroy, (Event* event), delete event),
    UNSAFE(cuMemAlloc, (uint64_t* address, size_t bytes),
           if (!bytes) return invalid_value;
           if (bytes > capacity - gpu.used && !is_idle) return out_of_memory;
           *address = uint64_t(std::aligned_alloc(256, (bytes + 255) / 256 * 256)) | device_bit;
           allocations[*address] = {bytes, &gpu};
           gpu.used += bytes),
    UNSAFE(cuMemFree, (uint64_t address),
           if (!allocations.count(address) || allocations[address].gpu != &gpu) return invalid_value;
           drain(gpu);
           gpu.used -= allocations[address].bytes;
           allocations.erase(address);
           std::free(reinterpret_cast<void*>(address ^ device_bit))),
    UNSAFE(cuMemHostAlloc, (void** memory, size_t bytes, unsigned),
           if (bytes > capacity) return out_of_memory;
           *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256)),
    UNSAFE(cuMemFreeHost, (void* memory), std::free(memory)),
    ANYWHERE(cuPointerGetAttribute, (int* ordinal, int, uint64_t address),
             if (!holder(address, 0)) return invalid_value;
             *ordinal = int(holder(address, 0)->gpu - gpus)),
    IN_CONTEXT(cuMemcpyHtoDAsync, (uint64_t to, char* from, size_t n, void* handle),
               counts["bytes in"] += n;
               return enqueue(handle, resolve(to, n), n, from, n, n, 1)),
    IN_CONTEXT(cuMemcpyDtoHAsync, (char* to, uint64_t from, size_t n, void* handle),
               counts["bytes out"] += n;
               return enqueue(handle, to, n, resolve(from, n), n, n, 1)),
    IN_CONTEXT(cuMemcpyDtoDAsync, (uint64_t to, uint64_t from, size_t n, void* handle),
               return enqueue(handle, resolve(to, n), n, resolve(from, n), n, n, 1)),
    IN_CONTEXT(cuMemcpy2DAsync, (const Copy2D* copy, void* handle), return enqueue(handle, copy)),
    IN_CONTEXT(cuMemcpy2DUnaligned, (const Copy2D* copy), return enqueue(nullptr, copy)),
};

}  // namespace

// Lines of a name and a count, since the last call.
extern "C" const char* take_counts() {
    static std::string text;
    std::lock_guard lock(mutex);
    text.clear();
    for (auto [name, count] : std::exchange(counts, {})) text += name + "=" + std::to_string(count) + "\n";
    return text.c_str();
}

extern "C" void set_idle(bool wanted) { is_idle = wanted; }

extern "C" int cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, int* status) {
    auto found = functions.find(name);
    *function = found == functions.end() ? nullptr : found->second;
    if (std::string(name) == "cuGetProcAddress") *function = reinterpret_cast<void*>(cuGetProcAddress_v2);
    if (status) *status = *function ? 0 : 1;
    return *function ? success : not_found;
}
