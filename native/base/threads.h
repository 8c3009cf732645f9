#pragma once

#include <cstdint>
#include <functional>

namespace slabwise {

// Called now and then on the thread that started the work; it throws to stop that work.
using Poll = std::function<void()>;

// It is told its number, and its worker's, which is below `workers` and belongs to one thread.
using Work = std::function<void(int64_t task, int seat)>;

// Runs task(0) .. task(count - 1) on the caller and up to `workers - 1` pooled threads, and rethrows the first
// exception. No task is running when it returns or throws.
void parallel_for(int64_t count, int workers, const Work& task, const Poll& poll);

}  // namespace slabwise
