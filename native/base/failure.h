// The one exception for faults in a user's data. Python adds the names of the file and the dataset.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace slabwise {

struct Failure : std::runtime_error {
    enum Kind { damaged, cast };
    Kind kind;
    int64_t chunk = -1;  // the chunk's key, where one is at fault
    Failure(Kind kind, const std::string& cause) : std::runtime_error(cause), kind(kind) {}
};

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

}  // namespace slabwise
