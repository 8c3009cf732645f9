#include "base/threads.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/per_process.h"

namespace slabwise {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto linger_time = std::chrono::microseconds(500);

class Job;
thread_local Polling* polling = nullptr;
thread_local Team* own_team = nullptr;  // the team in which this thread has a turn
thread_local Job* own_job = nullptr;    // the job whose task this thread is running

template <class T>
class Scoped {
public:
    Scoped(T*& variable, T* value) : variable_(variable), outer_(std::exchange(variable, value)) {}
    ~Scoped() { variable_ = outer_; }

private:
    T *&variable_, *outer_;
};

bool try_turn(Team& team) {
    for (int free = team.free; free > 0;)
        if (team.free.compare_exchange_weak(free, free - 1)) return true;
    return false;
}

// Each worker starts in a stretch of its own and then helps with the others'. Neighbouring tasks write neighbouring
// memory, and two threads that first touch one huge page would both clear it.
class Job {
public:
    Job(int64_t count, int workers, const Work& task, Team* team)
        : team(team), count_(count), stretch_(ceil_div(count, workers)), taken_(workers), task_(task) {
        taken_[0] = 1;
    }

    void work(int seat) noexcept {
        Scoped<Job> job(own_job, this);
        Scoped<Team> turn_in(own_team, team);
        guarded(seat, [&] {
            if (seat == 0) task_(0, seat), checkpoint();
            for (size_t turn = 0; turn < taken_.size(); ++turn) {
                size_t stretch = (seat + turn) % taken_.size();
                int64_t first = stretch * stretch_, stop = std::min(count_, first + stretch_);
                for (int64_t index; !failed_ && (index = first + taken_[stretch]++) < stop;) {
                    task_(index, seat);
                    checkpoint();
                }
            }
        });
    }

    // A helper drops a long task once another thread has failed. One that owns an outer job keeps polling for that.
    void help(int seat, Job* owned) noexcept {
        Polling stopping([&] {
            if (owned) owned->guarded(0, [&] { stopping.poll_outer(); });
            stop_if_failed();
        });
        work(seat);
    }

    void stop_if_failed() const {
        for (const Job* job = this; job; job = job->outer_)
            if (job->failed_) throw Stopped();
    }

    bool is_within(const Job& other) const { return outer_ && (outer_ == &other || outer_->is_within(other)); }

    template <class Step>
    void guarded(int seat, Step step) noexcept {
        try {
            return step();
        } catch (const Stopped&) {
        } catch (...) {
            if (seat == 0 && !caller_error_) caller_error_ = std::current_exception();
            else if (seat && !has_helper_error_.exchange(true)) helper_error_ = std::current_exception();
        }
        failed_ = true;
    }

    void rethrow() const {
        if (caller_error_) std::rethrow_exception(caller_error_);
        if (helper_error_) std::rethrow_exception(helper_error_);
        if (failed_) throw Stopped();
    }

    int seats() const { return int(taken_.size()); }
    Team* const team;             // null for tasks that wait
    int seated = 1;               // guarded by the pool's mutex
    std::atomic<int> helping{0};  // changed under the pool's mutex

private:
    const Job* outer_ = own_job;
    int64_t count_, stretch_;
    std::vector<std::atomic<int64_t>> taken_;
    const Work& task_;
    std::atomic<bool> failed_{false}, has_helper_error_{false};
    std::exception_ptr caller_error_, helper_error_;
};

template <class Condition>
void linger(Condition is_over) {
    for (auto until = Clock::now() + linger_time; !is_over() && Clock::now() < until;) std::this_thread::yield();
}

template <bool computes>
class Pool {
public:
    Pool* after_fork() { return new Pool; }

    void offer(Job& job) {
        int wanted = computes ? std::min(job.seats() - 1, job.team->free.load()) : job.seats() - 1;
        {
            std::lock_guard lock(mutex_);
            if constexpr (computes) grow(std::min(job.team->size - job.team->free + wanted, job.team->size) - 1);
            else grow(std::min(serving_ + wanted, most_waiting_threads));
            open_.push_back(&job);
            ++offers_;
        }
        while (wanted-- > 0) offered_.notify_one();
        if (computes && job.team->idle) left_.notify_all();
    }

    // While the last tasks run, the owner helps with the loops inside them.
    void withdraw(Job& job) {
        std::unique_lock lock(mutex_);
        close(job);
        while (job.helping) {
            auto is_inner = [&](const Job* other) {
                return computes && other->team == job.team && other->is_within(job);
            };
            if (auto inner = std::find_if(open_.begin(), open_.end(), is_inner); inner != open_.end()) {
                help(**inner, lock, &job);
                continue;
            }
            auto has_news = [&, seen = offers_.load()] { return !job.helping || (computes && offers_ != seen); };
            if constexpr (computes) {  // the last task is usually about to end, and sleeping would cost more
                ++job.team->idle;
                lock.unlock(), linger(has_news), lock.lock();
            }
            left_.wait_for(lock, poll_interval, has_news);
            if constexpr (computes) --job.team->idle;
            if (job.helping) lock.unlock(), job.guarded(0, checkpoint), lock.lock();
        }
    }

    // The wait needs no check for cancellation: the threads with a turn make that check, and then free theirs.
    void take_turn(Team& team) {
        if (try_turn(team)) return;
        std::unique_lock lock(mutex_);
        ++team.queued;
        team.freed.wait(lock, [&] { return try_turn(team); });
        --team.queued;
    }

    void end_turn(Team& team) {
        ++team.free;
        if (!team.queued) return;
        std::lock_guard lock(mutex_);
        team.freed.notify_one();
    }

private:
    static constexpr int most_waiting_threads = 64;

    void grow(int wanted) {
        if (threads_ >= wanted) return;
        try {
            os::without_signals([&] {  // they belong to Python's threads
                for (; threads_ < wanted; ++threads_) std::thread([this] { serve(); }).detach();
            });
        } catch (const std::system_error&) {
            // At the system's limit on threads, those that exist do the work.
        }
    }

    void close(Job& job) { open_.erase(std::remove(open_.begin(), open_.end(), &job), open_.end()); }

    void help(Job& job, std::unique_lock<std::mutex>& lock, Job* owned) {
        int seat = job.seated++;
        if (job.seated == job.seats()) close(job);
        ++job.helping;
        lock.unlock();
        job.help(seat, owned);
        lock.lock();
        close(job);
        if (computes && !owned && (++job.team->free, job.team->queued)) job.team->freed.notify_one();
        if (--job.helping == 0) left_.notify_all();
    }

    void serve() {
        std::unique_lock lock(mutex_);
        for (bool was_busy = false;;) {
            auto admits = [](Job* job) { return !computes || try_turn(*job->team); };
            if (auto job = std::find_if(open_.begin(), open_.end(), admits); job != open_.end()) {
                ++serving_, help(**job, lock, nullptr), --serving_;
                was_busy = computes;
            } else if (std::exchange(was_busy,
                                     false)) {  // the next job often comes at once, and a core is slow to wake
                uint64_t seen = offers_;
                lock.unlock(), linger([&] { return offers_ != seen; }), lock.lock();
            } else {
                offered_.wait(lock);
            }
        }
    }

    std::mutex mutex_;
    std::condition_variable offered_, left_;
    std::vector<Job*> open_;  // each lives on its caller's stack until withdrawn
    std::atomic<uint64_t> offers_{0};
    int threads_ = 0, serving_ = 0;
};

auto& computing_pool() { return PerProcess<Pool<true>>::get(); }

template <class Pool>
void run(Job& job, Pool& pool) {
    if (job.seats() > 1) pool.offer(job);
    job.work(0);
    if (job.seats() > 1) pool.withdraw(job);
}

}  // namespace

Polling::Polling(std::function<void()> poll) : poll_(std::move(poll)), outer_(std::exchange(polling, this)) {}

Polling::~Polling() { polling = outer_; }

void Polling::poll_outer() const {
    if (outer_) outer_->poll_();
}

void checkpoint() {
    if (!polling) return;
    Polling& own = *polling;
    auto now = Clock::now();
    if (now < own.due_) return;
    bool is_first = own.due_ == Clock::time_point();
    own.due_ = now + poll_interval;
    if (!is_first) own.poll_();
}

Turn::Turn(Team& team) : team_(own_team == &team ? nullptr : &team), outer_(own_team) {
    if (team_) computing_pool().take_turn(team);
    own_team = &team;
}

Turn::~Turn() {
    own_team = outer_;
    if (team_) computing_pool().end_turn(*team_);
}

int threads_at_hand() { return own_team ? 1 + own_team->free + own_team->idle : 1; }

void parallel_for(int64_t count, int workers, const Work& task) {
    if (count <= 0) return;
    if (count == 1) return task(0, 0);
    Team alone(workers = int(std::clamp<int64_t>(workers, 1, count)));
    Team& team = own_team ? *own_team : alone;
    Turn turn(team);
    Job job(count, workers, task, &team);
    run(job, computing_pool());
    job.rethrow();
}

void parallel_waits(int64_t count, int workers, const Work& task) {
    if (count <= 0) return;
    Job job(count, int(std::clamp<int64_t>(workers, 1, count)), task, nullptr);
    if (own_team) computing_pool().end_turn(*own_team);
    {
        Polling stopping([&] { stopping.poll_outer(), job.stop_if_failed(); });  // a failure waits for no slow server
        run(job, PerProcess<Pool<false>>::get());
    }
    if (own_team) computing_pool().take_turn(*own_team);
    job.rethrow();
}

}  // namespace slabwise
