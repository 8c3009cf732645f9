// The core's threads, and the one way to stop work on them.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>

namespace slabwise {

// Ends a task because another one has failed. That failure is what the caller gets.
struct Stopped : std::exception {};

// While one exists, `checkpoint` on its thread calls `poll` now and then, which throws to stop the work.
class Polling {
public:
    explicit Polling(std::function<void()> poll);
    Polling(const Polling&) = delete;
    ~Polling();

    void poll_outer() const;  // polls the enclosing Polling, which this one hides

private:
    friend void checkpoint();
    std::function<void()> poll_;
    Polling* outer_;
    std::chrono::steady_clock::time_point due_{};
};

constexpr auto poll_interval = std::chrono::milliseconds(50);

// Belongs in every loop whose length a file or a user decides.
void checkpoint();

// Bounds the threads that compute for one operation at a time, however its loops are nested. So an inner loop may ask
// for all of them, and gets those that the outer one has no more work for.
struct Team {
    explicit Team(int size) : size(size), free(size) {}

    const int size;
    std::atomic<int> free;       // turns that no thread holds
    std::atomic<int> idle{0};    // threads that have a turn, and wait for the end of a loop of theirs
    std::atomic<int> queued{0};  // threads that wait for a turn
    std::condition_variable freed;
};

// The calling thread's place in a team. It waits for one, unless it has one already.
class Turn {
public:
    explicit Turn(Team& team);
    Turn(const Turn&) = delete;
    ~Turn();

private:
    Team *team_, *outer_;
};

// How many threads a loop that starts now can count on, with the caller.
int threads_at_hand();

// It is told its number, and its worker's, which is below `workers` and belongs to one thread.
using Work = std::function<void(int64_t task, int seat)>;

// Runs task(0) .. task(count - 1) on the caller and up to `workers - 1` pooled threads of its team, and rethrows the
// first exception. The caller runs the first task, and none is running when it returns or throws.
void parallel_for(int64_t count, int workers, const Work& task);

// The same for tasks that mostly wait for a server. They have threads of their own, and take a Turn to compute.
void parallel_waits(int64_t count, int workers, const Work& task);

}  // namespace slabwise
