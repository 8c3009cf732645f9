// Every system call that differs between Linux, macOS and Windows. system_posix.cpp and system_windows.cpp define them.
//
// A file is a descriptor, or on Windows a handle, whose value fits 32 bits there. A path is as `os.fsencode` gives it.
// Failures throw std::system_error, unless the function says otherwise.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace slabwise {

// Two numbers that name a stored object, its size, and two that tell this version from others. For a local file these
// are the device, the inode, the size, and the times of modification and change in ns since 1970.
using Stamp = std::array<int64_t, 5>;

namespace os {

extern const char* const separators;  // in a path

int open_to_read(const std::string& path);  // others may still write, replace and delete the file
int duplicate(int file);
void close(int file);
void make_blocking(int file);  // once it is known not to be a pipe
size_t most_open_files();

int64_t read_at(int file, int64_t offset, int64_t bytes, uint8_t* to);  // perhaps fewer, and 0 at the end

Stamp stamp_of(int file);  // throws EISDIR or ESPIPE unless it is a regular file
std::optional<Stamp> stamp_at(const std::string& path);
bool is_link(const std::string& path);
std::optional<std::string> link_target(const std::string& path);  // in full, past all links

// The clock from which files take their times, and for how long after it reads t a change may still be stamped t.
int64_t file_clock_ns();
extern const int64_t file_clock_slack_ns;

// Whether our writer holds its lock. It may see libhdf5's too, and only on Windows does it take one. False where there
// are no locks.
bool is_locked(int file);

// Whether libhdf5 may be writing the file. Where the system does not tell, this holds a shared lock for a moment, which
// fails a writer that opens the file just then.
bool is_being_written(int file);

// These three work on Linux. Elsewhere they answer no, or do nothing.
bool is_on_local_disk(int file);
bool is_cold(int file, int64_t offset);
void read_ahead(int file, int64_t offset, int64_t bytes);

// Pages straight from the system. Null if there are none.
uint8_t* allocate_pages(int64_t bytes);
void free_pages(uint8_t* memory, int64_t bytes);
void expect_to_fill(uint8_t* memory, int64_t bytes);  // one call maps them far faster than a fault for each page
int64_t divisible_page_bytes();                       // in which an allocation can be freed piecemeal; 0 if it cannot

enum class Access { read, write };
uint8_t* map(int file, int64_t offset, int64_t bytes, Access access);  // null if the system will not
void unmap(uint8_t* memory, int64_t bytes);
void drop_pages(uint8_t* memory, int64_t bytes);  // of a map, from this process's resident memory

// Touching a mapped page that the file has lost is a fault. While these are caught, `claim` is asked, in a signal
// handler, whose address that is. The map that it names then reads as zeros. With no such map, the process ends.
struct Map {
    uint8_t* memory;
    int64_t bytes;
};
void catch_map_faults(Map (*claim)(const uint8_t* address));  // unless they are caught already
void stop_catching_map_faults();

void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());  // any may be null
void without_signals(const std::function<void()>& start_threads);         // those threads never get any

}  // namespace os
}  // namespace slabwise
