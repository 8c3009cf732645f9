// The few calls of CUDA or OpenCL that the core makes. Python finds their addresses, so the core links to neither.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

namespace slabwise::device {

using i64 = int64_t;
using u64 = uint64_t;
#include "kernels/tables.h"

using Buffer = uint64_t;  // an address for CUDA, and a handle for OpenCL

struct DriverFailure : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// In the order in which they run.
enum Kernel { lz4, bitshuffle_lz4, inflate, unshuffle_bits, store, kernel_count };
constexpr const char* kernel_names[] = {"lz4", "bitshuffle_lz4", "inflate", "unshuffle_bits", "store"};
constexpr int lanes_of(Kernel kernel) { return kernel >= unshuffle_bits ? MOVING_LANES : DECODING_LANES; }

// As PARAMETERS in kernels/platform.h.
struct Arguments {
    Buffer stage;
    int64_t table, count, verdicts;
    Buffer source, result;

    std::array<void*, 6> places() { return {&stage, &table, &count, &verdicts, &source, &result}; }
};

// Work that runs in order. One thread uses it at a time, between `enter` and `leave`.
class Queue {
public:
    virtual ~Queue() = default;

    virtual void enter() {}
    virtual void leave() noexcept {}
    virtual void upload(Buffer to, int64_t offset, const uint8_t* from, int64_t bytes) = 0;
    virtual void download(uint8_t* to, Buffer from, int64_t offset, int64_t bytes) = 0;
    virtual void launch(Kernel kernel, int64_t groups, Arguments arguments) = 0;
    virtual void wait() = 0;
};

class Entered {
public:
    explicit Entered(Queue& queue) : queue_(queue) { queue.enter(); }
    Entered(const Entered&) = delete;
    ~Entered() { queue_.leave(); }

private:
    Queue& queue_;
};

class Driver {
public:
    virtual ~Driver() = default;

    // Queues are slow to make, so they are lent. One that comes back has no work left.
    std::unique_ptr<Queue> lend() {
        std::lock_guard lock(lending_);
        if (idle_.empty()) return make_queue();
        std::unique_ptr<Queue> queue = std::move(idle_.back());
        return idle_.pop_back(), std::move(queue);
    }

    void take_back(std::unique_ptr<Queue> queue) {
        std::lock_guard lock(lending_);
        idle_.push_back(std::move(queue));
    }

    // A number that is as aligned as the buffer's start.
    virtual int64_t start_of(Buffer buffer) const = 0;

    std::array<uint64_t, kernel_count> kernels{};  // set once, before any is launched
    bool casts = false;                            // the device calculates exactly as the host does

private:
    virtual std::unique_ptr<Queue> make_queue() = 0;

    std::mutex lending_;
    std::vector<std::unique_ptr<Queue>> idle_;
};

using FindFunction = std::function<uint64_t(const char* name)>;

std::unique_ptr<Driver> cuda_driver(const FindFunction& find, uint64_t context);
std::unique_ptr<Driver> opencl_driver(const FindFunction& find, uint64_t queue);

// A function of a driver, whose result is 0 or the number of an error.
template <class... Parameters>
class Function {
public:
    Function(const FindFunction& find, const char* library, const char* name)
        : library_(library), name_(name), address_(reinterpret_cast<int (*)(Parameters...)>(find(name))) {}

    int attempt(Parameters... arguments) const noexcept { return address_(arguments...); }

    void operator()(Parameters... arguments) const {
        if (int status = address_(arguments...))
            throw DriverFailure(std::string("The ") + library_ + " driver failed: " + name_ + " gave the error " +
                                std::to_string(status) + ".");
    }

private:
    const char *library_, *name_;
    int (*address_)(Parameters...);
};

}  // namespace slabwise::device
