#include "store/snapshot.h"

#include <mutex>
#include <system_error>

#include "base/failure.h"
#include "store/open_files.h"

namespace slabwise {
namespace {

// Most ways to replace a file fail on Windows while anybody has it open. So there, the check that ends each read also
// gives up the descriptor.
#ifdef _WIN32
constexpr bool open_files_are_in_the_way = true;
#else
constexpr bool open_files_are_in_the_way = false;
#endif

// The files that hold a descriptor, oldest first. A forked child goes on with them, so `fork` waits for every lock.
struct OpenFiles {
    // A lock in each file could not be found at a fork, so files share a few.
    std::mutex& stripe_of(const NamedFile* file) {
        return stripes[uint64_t(reinterpret_cast<uintptr_t>(file)) * 0x9E3779B97F4A7C15 >> (64 - stripe_bits)].mutex;
    }

    static constexpr int stripe_bits = 5;
    struct alignas(128) Stripe {
        std::mutex mutex;
    } stripes[1 << stripe_bits];
    std::conditional_t<open_files_are_in_the_way, std::recursive_mutex, std::mutex> mutex;  // taken before a stripe
    std::list<const NamedFile*> files;
    size_t limit = std::clamp<size_t>(os::most_open_files() / 8, 1, 128);
};

OpenFiles* const open_files = [] {
    auto* made = new OpenFiles;
    auto lock = [] {
        open_files->mutex.lock();
        for (auto& stripe : open_files->stripes) stripe.mutex.lock();
    };
    auto unlock = [] {
        for (auto& stripe : open_files->stripes) stripe.mutex.unlock();
        open_files->mutex.unlock();
    };
    os::at_fork(lock, unlock, unlock);
    return made;
}();

}  // namespace

NamedFile::NamedFile(const std::string& path, std::shared_ptr<const Descriptor> opened, const Stamp& stamp)
    : Snapshot(stamp), path_(path) {
    hold(std::move(opened));
}

std::shared_ptr<const Descriptor> NamedFile::held() const {
    std::lock_guard lock(open_files->stripe_of(this));
    return descriptor_;
}

void NamedFile::exchange(std::shared_ptr<const Descriptor>& other) const {
    std::lock_guard lock(open_files->stripe_of(this));
    descriptor_.swap(other);
}

void NamedFile::hold(std::shared_ptr<const Descriptor> opened) const {
    os::make_blocking(opened->number);
    std::shared_ptr<const Descriptor> oldest;  // closed after the lock is released
    std::lock_guard lock(open_files->mutex);
    auto& files = open_files->files;
    if (descriptor_) return;
    if (files.size() >= open_files->limit) files.front()->exchange(oldest), files.pop_front();
    place_ = files.insert(files.end(), this);
    exchange(opened);
}

void NamedFile::release() const {
    std::shared_ptr<const Descriptor> closed;
    std::lock_guard lock(open_files->mutex);
    if (descriptor_) exchange(closed), open_files->files.erase(place_);
}

std::shared_ptr<const Descriptor> NamedFile::descriptor() const {
    if (auto known = held()) return known;
    auto opened = std::make_shared<const Descriptor>(path_);
    if (!is_same(opened->stamp())) damaged("changed while being read");
    hold(opened);
    return opened;
}

void NamedFile::read(int64_t offset, int64_t bytes, uint8_t* to) const {
    Source{descriptor()->number, nullptr, size()}.read(offset, bytes, to);
}

void LocalFile::expect(const Ranges& ranges) const {
    constexpr size_t worth_hinting = 4;
    if (ranges.size() < worth_hinting) return;
    auto opened = descriptor();
    Source source{opened->number, nullptr, size()};
    auto [last, last_bytes] = ranges.back();  // it stands for all
    if (last < 0 || last >= size() || !source.is_cold(last + std::min(last_bytes, size() - last) / 2)) return;
    for (auto [offset, bytes] : ranges) source.hint(offset, bytes);
}

bool LocalFile::changed() const try {
    if (open_files_are_in_the_way) release();
    if (auto named = os::stamp_at(path_)) return *named != stamp;
    // A file that lost its name stays readable, and losing it moved only the time of change.
    auto opened = held();
    if (!opened) return true;
    Stamp now = opened->stamp();
    return !std::equal(now.begin(), now.end() - 1, stamp.begin());
} catch (const std::system_error&) {
    return true;
}

bool has_settled(const Stamp& stamp) {
    constexpr int64_t second_ns = 1'000'000'000;
    int64_t tick_ns = stamp[4] % second_ns ? os::file_clock_slack_ns : 2 * second_ns;
    __int128 ahead_ns = __int128(stamp[4]) + tick_ns - os::file_clock_ns();
    return ahead_ns < 0 || ahead_ns > tick_ns + second_ns / 50;  // further ahead, it is another machine's time
}

void step_aside() {
    if (!open_files_are_in_the_way) return;
    std::lock_guard lock(open_files->mutex);  // which also keeps each file from being destroyed
    while (!open_files->files.empty()) open_files->files.front()->release();
}

void ScratchFile::read(int64_t offset, int64_t bytes, uint8_t* to) const {
    Source{descriptor_->number, nullptr, size()}.read(offset, bytes, to);
}

}  // namespace slabwise
