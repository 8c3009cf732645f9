// Owned scratch memory, and unaligned loads.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <type_traits>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace slabwise {

// AddressSanitizer sees an overrun only at the edge of a block from malloc. So its build maps no scratch memory, shares
// none and keeps none from one read to the next.
#ifdef __SANITIZE_ADDRESS__
constexpr bool exact_scratch = true;
#else
constexpr bool exact_scratch = false;
#endif

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the core assumes a little-endian host");

template <class T>
T load(const uint8_t* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
void store(uint8_t* to, T value) {
    std::memcpy(to, &value, sizeof value);
}

inline uint32_t load_big32(const uint8_t* from) { return __builtin_bswap32(load<uint32_t>(from)); }
inline uint64_t load_big64(const uint8_t* from) { return __builtin_bswap64(load<uint64_t>(from)); }
inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }

// Calls `visit` with the size as a constant where it is a common one, so that loops over it unroll.
template <class Visit>
void with_size(int64_t size, Visit visit) {
    switch (size) {
        case 1: return visit(std::integral_constant<int64_t, 1>{});
        case 2: return visit(std::integral_constant<int64_t, 2>{});
        case 4: return visit(std::integral_constant<int64_t, 4>{});
        case 8: return visit(std::integral_constant<int64_t, 8>{});
        case 16: return visit(std::integral_constant<int64_t, 16>{});
        default: return visit(size);
    }
}

// Uninitialised bytes. Large ones bypass malloc, whose per-thread arenas would keep them after release.
class Scratch {
public:
    Scratch() = default;
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { release(); }

    uint8_t* data() const { return data_; }
    int64_t capacity() const { return capacity_; }

    // Growing drops the contents.
    uint8_t* reserve(int64_t bytes) {
        if (data_ && bytes <= capacity_) return data_;
        release();
        void* memory = bytes < mapped_bytes
                           ? std::malloc(bytes ? bytes : 1)
                           : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (!memory || memory == MAP_FAILED) throw std::bad_alloc();
        capacity_ = bytes;
        return data_ = static_cast<uint8_t*>(memory);
    }

    // For bytes that will all be written: one call maps them far faster than a fault for each page.
    uint8_t* reserve_to_fill(int64_t bytes) {
        if (data_ && bytes <= capacity_) return data_;
        reserve(bytes);
        if (exact_scratch) return data_;
#if defined(MADV_HUGEPAGE) && defined(MADV_POPULATE_WRITE)
        if (bytes >= (4 << 20)) madvise(data_, bytes, MADV_HUGEPAGE);
        else if (bytes >= mapped_bytes) madvise(data_, bytes, MADV_POPULATE_WRITE);
#endif
        return data_;
    }

    // As reserve_to_fill, but cut from the front of `stock`. Several buffers then share one huge page, which is
    // several times cheaper to map than small ones, and each still gives its own pages back.
    uint8_t* carve_to_fill(int64_t bytes, Scratch& stock) {
        constexpr int64_t stock_bytes = 32 << 20;
        int64_t rounded = ceil_div(bytes, getpagesize()) * getpagesize();
        if (bytes < mapped_bytes || bytes >= (4 << 20)) return reserve_to_fill(bytes);
        if (stock.capacity_ < rounded + mapped_bytes) stock.reserve_to_fill(stock_bytes);
        release();
        data_ = stock.data_, capacity_ = rounded;
        stock.data_ += rounded, stock.capacity_ -= rounded;
        return data_;
    }

    // Has AddressSanitizer report any access past the first `bytes`, until the next call.
    void expose([[maybe_unused]] int64_t bytes) {
#ifdef __SANITIZE_ADDRESS__
        ASAN_UNPOISON_MEMORY_REGION(data_, bytes);
        ASAN_POISON_MEMORY_REGION(data_ + bytes, capacity_ - bytes);
#endif
    }

    void release() {
        if (capacity_ >= mapped_bytes) munmap(data_, capacity_);
        else std::free(data_);
        data_ = nullptr;
        capacity_ = 0;
    }

private:
    static constexpr int64_t mapped_bytes = exact_scratch ? INT64_MAX / 2 : 128 << 10;
    uint8_t* data_ = nullptr;
    int64_t capacity_ = 0;
};

}  // namespace slabwise
