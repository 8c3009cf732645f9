// OpenCL leaves it undefined what happens when several queues write to one buffer. So all work goes through the
// device's one queue, and a Queue here only waits for its own latest command.
#include <utility>

#include "device/driver.h"

namespace slabwise::device {
namespace {

using Event = void*;

class OpenCl final : public Driver {
public:
    OpenCl(const FindFunction& find, uint64_t queue)
        : queue(queue),
          write(find, "OpenCL", "clEnqueueWriteBuffer"),
          read(find, "OpenCL", "clEnqueueReadBuffer"),
          set_argument(find, "OpenCL", "clSetKernelArg"),
          launch(find, "OpenCL", "clEnqueueNDRangeKernel"),
          flush(find, "OpenCL", "clFlush"),
          wait(find, "OpenCL", "clWaitForEvents"),
          release(find, "OpenCL", "clReleaseEvent") {}

    int64_t start_of(Buffer) const override { return 0; }

    const uint64_t queue;
    const Function<uint64_t, Buffer, uint32_t, size_t, size_t, const void*, uint32_t, Event*, Event*> write;
    const Function<uint64_t, Buffer, uint32_t, size_t, size_t, void*, uint32_t, Event*, Event*> read;
    const Function<uint64_t, uint32_t, size_t, const void*> set_argument;
    const Function<uint64_t, uint64_t, uint32_t, size_t*, size_t*, size_t*, uint32_t, Event*, Event*> launch;
    const Function<uint64_t> flush;
    const Function<uint32_t, Event*> wait;
    const Function<Event> release;
    std::mutex launching;  // a kernel's arguments are part of the kernel

private:
    std::unique_ptr<Queue> make_queue() override;
};

class Commands final : public Queue {
public:
    explicit Commands(OpenCl& cl) : cl_(cl) {}

    void leave() noexcept override {
        if (latest_) cl_.flush.attempt(cl_.queue);
    }

    void upload(Buffer to, int64_t offset, const uint8_t* from, int64_t bytes) override {
        enqueue([&](Event* event) { cl_.write(cl_.queue, to, false, offset, bytes, from, 0, nullptr, event); });
    }

    void download(uint8_t* to, Buffer from, int64_t offset, int64_t bytes) override {
        enqueue([&](Event* event) { cl_.read(cl_.queue, from, false, offset, bytes, to, 0, nullptr, event); });
    }

    void launch(Kernel kernel, int64_t groups, Arguments arguments) override {
        std::lock_guard lock(cl_.launching);
        uint32_t number = 0;
        for (void* place : arguments.places()) cl_.set_argument(cl_.kernels[kernel], number++, 8, place);
        size_t lanes = lanes_of(kernel), all = groups * lanes;
        enqueue([&](Event* event) {
            cl_.launch(cl_.queue, cl_.kernels[kernel], 1, nullptr, &all, &lanes, 0, nullptr, event);
        });
    }

    void wait() override {
        if (!latest_) return;
        cl_.wait(1, &latest_);
        cl_.release(std::exchange(latest_, nullptr));
    }

private:
    template <class Command>
    void enqueue(Command command) {
        Event event = nullptr;
        command(&event);
        if (Event earlier = std::exchange(latest_, event)) cl_.release(earlier);
    }

    OpenCl& cl_;
    Event latest_ = nullptr;
};

std::unique_ptr<Queue> OpenCl::make_queue() { return std::make_unique<Commands>(*this); }

}  // namespace

std::unique_ptr<Driver> opencl_driver(const FindFunction& find, uint64_t queue) {
    return std::make_unique<OpenCl>(find, queue);
}

}  // namespace slabwise::device
