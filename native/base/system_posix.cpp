#ifndef _WIN32
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/vfs.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <system_error>

#include "base/system.h"

namespace slabwise::os {
namespace {

[[noreturn]] void failed(int error) { throw std::system_error(error, std::generic_category()); }

template <class Result>
Result checked(Result result) {
    if (result < 0) failed(errno);
    return result;
}

int64_t in_ns(timespec time) { return int64_t(uint64_t(time.tv_sec) * 1'000'000'000 + time.tv_nsec); }

Stamp as_stamp(const struct stat& status) {
#ifdef __APPLE__
    timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
    timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
    return {int64_t(status.st_dev), int64_t(status.st_ino), status.st_size, in_ns(modified), in_ns(changed)};
}

uint8_t* mapped(void* memory) { return memory == MAP_FAILED ? nullptr : static_cast<uint8_t*>(memory); }

std::atomic<Map (*)(const uint8_t*)> claim_fault{nullptr};
struct sigaction earlier_handler;
std::atomic<bool> passed_on{false};

void on_bus_error(int, siginfo_t* fault, void*) {
    bool is_sent = fault->si_code <= 0 || fault->si_code == SI_USER;
    Map map = is_sent ? Map{} : claim_fault.load()(static_cast<uint8_t*>(fault->si_addr));
    if (map.memory && mapped(mmap(map.memory, map.bytes, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANON, -1, 0))) return;
    // Not ours. If the earlier handler hands it back, the default one ends the process.
    if (passed_on.exchange(true)) signal(SIGBUS, SIG_DFL);
    else sigaction(SIGBUS, &earlier_handler, nullptr);
    if (is_sent) raise(SIGBUS);  // a real fault comes again by itself
}

bool handler_is_ours() {
    struct sigaction now;
    return sigaction(SIGBUS, nullptr, &now) == 0 && now.sa_sigaction == on_bus_error;
}

}  // namespace

const char* const separators = "/";

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
int open_to_read(const std::string& path) { return checked(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)); }
int duplicate(int file) { return checked(fcntl(file, F_DUPFD_CLOEXEC, 0)); }
void close(int file) { ::close(file); }
void make_blocking(int file) { fcntl(file, F_SETFL, 0); }

size_t most_open_files() {
    rlimit allowed;
    return getrlimit(RLIMIT_NOFILE, &allowed) == 0 ? allowed.rlim_cur : SIZE_MAX;
}

int64_t read_at(int file, int64_t offset, int64_t bytes, uint8_t* to) {
    ssize_t got;
    do got = pread(file, to, std::min<int64_t>(bytes, 1 << 30), offset);  // macOS refuses 2 GiB
    while (got < 0 && errno == EINTR);
    return checked(got);
}

Stamp stamp_of(int file) {
    struct stat status;
    checked(fstat(file, &status));
    if (!S_ISREG(status.st_mode)) failed(S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
    return as_stamp(status);
}

std::optional<Stamp> stamp_at(const std::string& path) {
    struct stat status;
    return stat(path.c_str(), &status) == 0 ? std::optional(as_stamp(status)) : std::nullopt;
}

bool is_link(const std::string& path) {
    struct stat status;
    return lstat(path.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
}

std::optional<std::string> link_target(const std::string& path) {
    std::unique_ptr<char, decltype(&free)> real(realpath(path.c_str(), nullptr), free);
    return real ? std::optional<std::string>(real.get()) : std::nullopt;
}

int64_t file_clock_ns() {
    timespec now;
#ifdef __linux__
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
#else
    clock_gettime(CLOCK_REALTIME, &now);
#endif
    return in_ns(now);
}

#ifdef __linux__
const int64_t file_clock_slack_ns = 0;
#else
const int64_t file_clock_slack_ns = 10'000'000;  // exFAT's tick
#endif

// The writer's byte and its count of commits lie from here on, as in _system/posix.py. macOS reports a flock as well.
bool is_locked(int file) {
    struct flock asked = {};
    asked.l_type = F_RDLCK, asked.l_whence = SEEK_SET, asked.l_start = (1LL << 62) - 2;
#ifdef __linux__
    constexpr int get_lock = F_OFD_GETLK;
#else
    constexpr int get_lock = F_GETLK;
#endif
    return fcntl(file, get_lock, &asked) == 0 && asked.l_type == F_WRLCK;
}

#ifdef __linux__
// Linux grants a lease only while nobody writes, and only to the owner. A writer waits for one, and does not fail.
bool is_being_written(int file) {
    if (is_on_local_disk(file) && fcntl(file, F_SETSIG, SIGURG) == 0) {  // which is ignored; SIGIO ends the process
        if (fcntl(file, F_SETLEASE, F_RDLCK) == 0) return fcntl(file, F_SETLEASE, F_UNLCK), false;
        if (errno == EAGAIN) return true;
    }
    if (flock(file, LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK;
    flock(file, LOCK_UN);
    return false;
}
#else
bool is_being_written(int file) { return is_locked(file); }
#endif

#ifdef __linux__
bool is_on_local_disk(int file) {
    constexpr uint32_t ext4 = 0xEF53, xfs = 0x58465342, btrfs = 0x9123683E, tmpfs = 0x01021994, overlay = 0x794C7630;
    struct statfs system;
    if (fstatfs(file, &system) != 0) return false;
    for (uint32_t local : {ext4, xfs, btrfs, tmpfs, overlay})
        if (uint32_t(system.f_type) == local) return true;
    return false;
}
#else
bool is_on_local_disk(int) { return false; }
#endif

#ifdef RWF_NOWAIT
bool is_cold(int file, int64_t offset) {
    uint8_t byte;
    iovec to{&byte, 1};
    return preadv2(file, &to, 1, offset, RWF_NOWAIT) < 0 && errno == EAGAIN;
}

void read_ahead(int file, int64_t offset, int64_t bytes) {
    constexpr int64_t most_bytes = 128 << 10;  // Linux cuts a hint short at the disk's read-ahead, which may be this
    for (int64_t done = 0; done < bytes; done += most_bytes)
        posix_fadvise(file, offset + done, std::min(bytes - done, most_bytes), POSIX_FADV_WILLNEED);
}
#else
bool is_cold(int, int64_t) { return false; }
void read_ahead(int, int64_t, int64_t) {}
#endif

uint8_t* allocate_pages(int64_t bytes) {
    return mapped(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
}

void free_pages(uint8_t* memory, int64_t bytes) { munmap(memory, bytes); }

void expect_to_fill([[maybe_unused]] uint8_t* memory, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
    constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which the headers of a portable build are too old for
    madvise(memory, bytes, bytes >= (4 << 20) ? MADV_HUGEPAGE : populate_write);
#endif
}

int64_t divisible_page_bytes() { return sysconf(_SC_PAGESIZE); }

uint8_t* map(int file, int64_t offset, int64_t bytes, Access access) {
    return mapped(mmap(nullptr, bytes, PROT_READ | (access == Access::write ? PROT_WRITE : 0), MAP_SHARED, file, offset));
}

void unmap(uint8_t* memory, int64_t bytes) { munmap(memory, bytes); }
void drop_pages(uint8_t* memory, int64_t bytes) { madvise(memory, bytes, MADV_DONTNEED); }

void catch_map_faults(Map (*claim)(const uint8_t*)) {
    if (handler_is_ours()) return;
    claim_fault = claim;
    struct sigaction ours = {};
    ours.sa_sigaction = on_bus_error;
    ours.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &ours, &earlier_handler);
}

void stop_catching_map_faults() {
    if (handler_is_ours()) sigaction(SIGBUS, &earlier_handler, nullptr);
}

void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) { pthread_atfork(before, in_parent, in_child); }

void without_signals(const std::function<void()>& start_threads) {
    struct Blocked {
        sigset_t before;
        ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    } blocked;
    sigset_t most;
    sigfillset(&most);
    for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&most, fault);
    pthread_sigmask(SIG_SETMASK, &most, &blocked.before);
    start_threads();
}

}  // namespace slabwise::os
#endif
