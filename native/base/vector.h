// The run-time choice of vector code.
#pragma once

#include <atomic>

#if defined(__x86_64__)
#define SLABWISE_AVX2 __attribute__((target("avx2")))
#endif

namespace slabwise {

inline bool has_avx2() {
#ifdef SLABWISE_AVX2
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2");
#else
    return false;
#endif
}

inline std::atomic<bool> use_avx2{has_avx2()};  // tests clear it to force the portable path

}  // namespace slabwise
