#include "copy/products.h"

#include <algorithm>
#include <cstring>

#include "base/vector.h"

namespace slabwise {
namespace {

constexpr int64_t strip = 1024;  // of values and of each row of weights, which together stay in the first cache

template <class Real, int width>
__attribute__((always_inline)) inline void dot_loops(const Real* values, const Real* weights, int64_t pitch,
                                                     int64_t count, double* sums) {
    typedef Real Lanes __attribute__((vector_size(32)));
    constexpr int lanes = 32 / sizeof(Real), chains = width > 2 ? 2 : 4;  // so that no addition waits for the last
    Lanes total[width][chains] = {}, value, weight;
    int64_t done = 0;
    while (done + chains * lanes <= count)
        for (int chain = 0; chain < chains; ++chain, done += lanes) {
            std::memcpy(&value, values + done, sizeof value);
            for (int row = 0; row < width; ++row) {
                std::memcpy(&weight, weights + row * pitch + done, sizeof weight);
                total[row][chain] += value * weight;
            }
        }
    for (int row = 0; row < width; ++row) {
        double sum = 0;
        for (int chain = 1; chain < chains; ++chain) total[row][0] += total[row][chain];
        for (int lane = 0; lane < lanes; ++lane) sum += total[row][0][lane];
        for (int64_t i = done; i < count; ++i) sum += values[i] * weights[row * pitch + i];
        sums[row] += sum;
    }
}

template <class Real>
__attribute__((always_inline)) inline void product_loops(const Products& job, const Real* weights) {
    alignas(32) Real values[strip];
    for (int64_t first = 0; first < job.length; first += strip)
        for (int64_t row = 0, count = std::min(strip, job.length - first); row < job.rows; ++row) {
            job.convert(job.values + (row * job.length + first) * job.item_bytes, count,
                        reinterpret_cast<uint8_t*>(values));
            for (int64_t done = 0; done < job.width;) {
                const Real* own = weights + done * job.length + first;
                double* sums = job.sums + row * job.width + done;
                if (job.width - done >= 4) dot_loops<Real, 4>(values, own, job.length, count, sums), done += 4;
                else dot_loops<Real, 1>(values, own, job.length, count, sums), ++done;
            }
        }
}

#ifdef SLABWISE_AVX2
template <class Real>
SLABWISE_AVX2 void products_avx2(const Products& job, const Real* weights) {
    product_loops(job, weights);
}
#endif

}  // namespace

template <class Real>
void Products::add(const Real* weights) const {
#ifdef SLABWISE_AVX2
    if (use_vectors) return products_avx2(*this, weights);
#endif
    product_loops(*this, weights);
}

template void Products::add(const float*) const;
template void Products::add(const double*) const;

}  // namespace slabwise
