// The kernels are in the C that both NVRTC and OpenCL compile. _devices/compiling.py puts their files end to end.
//
// A group of 32 lanes decodes one stream. Every lane parses the same bytes, so that none diverges, and they share the
// copies. No kernel depends on the number of lanes.
#if defined(__OPENCL_VERSION__)
#ifdef CASTS
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define KERNEL __kernel
// PoCL 3 gives a function that is not inlined another copy of the kernel's local memory.
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define LANE ((int)get_local_id(0))
#define LANES(count) (count)
#define GROUP ((int)get_group_id(0))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define CLAIM(place, value) (atomic_cmpxchg(place, 0, value) == 0)
#define ALIGNED __attribute__((aligned(16)))
typedef long i64;
typedef unsigned long u64;
#elif defined(__CUDACC__)
#define KERNEL extern "C" __global__
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define LANE ((int)threadIdx.x)
#define LANES(count) (count)
#define GROUP ((int)blockIdx.x)
#define SYNC() __syncwarp()
#define CLAIM(place, value) (atomicCAS(place, 0, value) == 0)
#define ALIGNED __align__(16)
typedef long long i64;
typedef unsigned long long u64;
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;

// Every kernel takes these. Its table and the verdicts lie in `stage`, and all offsets count from a buffer's start.
#define PARAMETERS GLOBAL u8 *stage, i64 table, i64 count, i64 verdicts, GLOBAL const u8 *source, GLOBAL u8 *result
#define OWN_BLOCK (((GLOBAL const Block*)(stage + table))[GROUP])
#define OUTPUT_OF(block) ((block.is_in_result ? result : stage) + block.to)
#define VERDICT(job) ((GLOBAL Verdict*)(stage + verdicts) + job)
#define WARP LANES(DECODING_LANES)
#define WIDTH LANES(MOVING_LANES)
