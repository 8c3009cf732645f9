// The least that any reader must do: fetch stretches of a file whose places are known, and decode them.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <thread>
#include <vector>

struct Stretch {
    int64_t offset, bytes, decoded_bytes;
};

struct Codecs {  // all null for plain bytes
    void* (*inflate_new)();
    int (*inflate)(void*, const void*, size_t, void*, size_t, size_t*);
    int (*lz4)(const void*, void*, int, int);
};

// Output goes to a buffer that is used again, and each page of the result is only touched. Returns the failures.
extern "C" int64_t bare(int descriptor, int64_t file_bytes, const Stretch* stretches, int64_t count, Codecs codecs,
                        bool map, int threads, uint8_t* result, int64_t result_bytes) {
    std::atomic<int64_t> failures{0};
    auto work = [&](int thread) {
        std::vector<uint8_t> stored, decoded;
        void* state = codecs.inflate ? codecs.inflate_new() : nullptr;
        auto* file = map ? static_cast<uint8_t*>(mmap(nullptr, file_bytes, PROT_READ, MAP_SHARED, descriptor, 0)) : nullptr;
        for (int64_t i = count * thread / threads; i < count * (thread + 1) / threads; ++i) {
            auto [offset, bytes, room] = stretches[i];
            if (int64_t(stored.size()) < bytes) stored.resize(bytes);
            if (int64_t(decoded.size()) < room) decoded.resize(room);
            const uint8_t* from = map && room ? file + offset : stored.data();
            if (!map) failures += pread(descriptor, stored.data(), bytes, offset) != bytes;
            else if (!room) std::memcpy(stored.data(), file + offset, bytes);
            size_t made;
            if (codecs.inflate) failures += codecs.inflate(state, from, bytes, decoded.data(), room, &made) != 0;
            if (codecs.lz4) failures += codecs.lz4(from, decoded.data(), int(bytes), int(room)) != room;
        }
        if (map) {  // in parallel: one call for the whole map would hold the process's lock throughout
            madvise(file, file_bytes, MADV_DONTNEED);
            munmap(file, file_bytes);
        }
        for (int64_t at = result_bytes * thread / threads; at < result_bytes * (thread + 1) / threads; at += 4096) result[at] = 1;
    };
    std::vector<std::thread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
    work(0);
    for (std::thread& other : others) other.join();
    return failures;
}
