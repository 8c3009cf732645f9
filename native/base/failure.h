// The exceptions for faults in a user's data. Python adds the names of the file and the object.
#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>

namespace slabwise {

struct Failure : std::runtime_error {
    enum Kind { damaged, cast };
    Kind kind;
    int64_t chunk = -1, object = -1;  // the chunk's key and the number of its object, where one is at fault
    Failure(Kind kind, const std::string& cause) : std::runtime_error(cause), kind(kind) {}
};

// What went wrong with one item of a batch.
struct Fault {
    int64_t item;
    std::exception_ptr error;
};

// The cause continues a sentence about the object.
[[noreturn]] inline void damaged(const std::string& cause) { throw Failure(Failure::damaged, cause); }

// For what Python hands in: a broken promise is a bug in the caller, and must not reach memory.
inline void require(bool promise, const char* what) {
    if (!promise) throw std::invalid_argument(what);
}

inline std::string with_commas(int64_t number) {
    std::string text = std::to_string(number);
    for (int at = int(text.size()) - 3; at > (number < 0); at -= 3) text.insert(at, ",");
    return text;
}

inline void check_range(int64_t offset, int64_t bytes, int64_t file_bytes) {
    int64_t stop;
    if (offset < 0 || bytes < 0 || __builtin_add_overflow(offset, bytes, &stop)) damaged("has an impossible address");
    if (stop > file_bytes)
        damaged("ends at byte " + with_commas(stop) + ", but the file has " + with_commas(file_bytes) +
                ". Was it copied in full?");
}

}  // namespace slabwise
