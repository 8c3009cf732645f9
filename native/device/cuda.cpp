#include "device/driver.h"

namespace slabwise::device {
namespace {

constexpr int relaxed_capture = 2;
constexpr unsigned non_blocking = 1;

class Cuda final : public Driver {
public:
    Cuda(const FindFunction& find, uint64_t context)
        : context(context),
          exchange_mode(find, "CUDA", "cuThreadExchangeStreamCaptureMode"),
          push(find, "CUDA", "cuCtxPushCurrent"),
          pop(find, "CUDA", "cuCtxPopCurrent"),
          create_stream(find, "CUDA", "cuStreamCreate"),
          synchronize(find, "CUDA", "cuStreamSynchronize"),
          upload(find, "CUDA", "cuMemcpyHtoDAsync"),
          download(find, "CUDA", "cuMemcpyDtoHAsync"),
          launch(find, "CUDA", "cuLaunchKernel") {}

    int64_t start_of(Buffer buffer) const override { return int64_t(buffer % 256); }

    const uint64_t context;
    const Function<int*> exchange_mode;
    const Function<uint64_t> push;
    const Function<uint64_t*> pop;
    const Function<void**, unsigned> create_stream;
    const Function<void*> synchronize;
    const Function<uint64_t, const void*, size_t, void*> upload;
    const Function<void*, uint64_t, size_t, void*> download;
    const Function<uint64_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
                   void**>
        launch;

private:
    std::unique_ptr<Queue> make_queue() override;
};

// Its stream lasts as long as the context.
class Stream final : public Queue {
public:
    explicit Stream(const Cuda& cuda) : cuda_(cuda) {
        Entered entered(*this);
        cuda.create_stream(&stream_, non_blocking);
    }

    // By default, waiting on any thread ruins a capture. Our work is never part of one.
    void enter() override {
        cuda_.push(cuda_.context);
        mode_ = relaxed_capture;
        cuda_.exchange_mode.attempt(&mode_);
    }

    void leave() noexcept override {
        uint64_t context;
        cuda_.exchange_mode.attempt(&mode_), cuda_.pop.attempt(&context);
    }

    void upload(Buffer to, int64_t offset, const uint8_t* from, int64_t bytes) override {
        cuda_.upload(to + offset, from, bytes, stream_);
    }

    void download(uint8_t* to, Buffer from, int64_t offset, int64_t bytes) override {
        cuda_.download(to, from + offset, bytes, stream_);
    }

    void launch(Kernel kernel, int64_t groups, Arguments arguments) override {
        cuda_.launch(cuda_.kernels[kernel], unsigned(groups), 1, 1, lanes_of(kernel), 1, 1, 0, stream_,
                     arguments.places().data(), nullptr);
    }

    void wait() override { cuda_.synchronize(stream_); }

private:
    const Cuda& cuda_;
    void* stream_ = nullptr;
    int mode_ = 0;
};

std::unique_ptr<Queue> Cuda::make_queue() { return std::make_unique<Stream>(*this); }

}  // namespace

std::unique_ptr<Driver> cuda_driver(const FindFunction& find, uint64_t context) {
    return std::make_unique<Cuda>(find, context);
}

}  // namespace slabwise::device
