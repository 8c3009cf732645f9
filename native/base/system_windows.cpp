#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/system.h"

namespace slabwise::os {
namespace {

constexpr int64_t lock_byte = (1LL << 62) - 1;  // the writer's, as in _system/windows.py
constexpr size_t most_plain_path = 247;

std::string narrow(const std::wstring& text) {
    std::string bytes(3 * text.size(), '\0');
    bytes.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), int(text.size()), bytes.data(), int(bytes.size()), nullptr,
                                     nullptr));
    return bytes;
}

class WindowsErrors final : public std::error_category {
public:
    const char* name() const noexcept override { return "Windows"; }

    std::string message(int code) const override {
        std::wstring text(512, L'\0');
        DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
        text.resize(FormatMessageW(flags, nullptr, code, 0, text.data(), DWORD(text.size()), nullptr));
        text.resize(text.find_last_not_of(L". ") + 1);
        return text.empty() ? "Windows error " + std::to_string(code) : narrow(text);
    }

    // A lost network must not pass for a missing file, as it does in the C library: a missing chunk reads as fill.
    std::error_condition default_error_condition(int code) const noexcept override {
        switch (code) {
            case ERROR_FILE_NOT_FOUND:
            case ERROR_PATH_NOT_FOUND:
            case ERROR_INVALID_NAME: return std::errc::no_such_file_or_directory;
            case ERROR_DIRECTORY: return std::errc::not_a_directory;
            case ERROR_ACCESS_DENIED:
            case ERROR_SHARING_VIOLATION:
            case ERROR_LOCK_VIOLATION: return std::errc::permission_denied;
            default: return std::errc::io_error;
        }
    }
};

[[noreturn]] void failed(DWORD code = GetLastError()) {
    static const auto* errors = new WindowsErrors;
    throw std::system_error(int(code), *errors);
}

// Without the prefix, a long path may be reported as missing. Empty if it is not a path at all.
std::wstring wide(const std::string& path) {
    std::wstring text(path.size(), L'\0');
    text.resize(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path.data(), int(path.size()), text.data(),
                                    int(text.size())));
    std::replace(text.begin(), text.end(), L'/', L'\\');
    if (text.size() <= most_plain_path || text.rfind(LR"(\\?\)", 0) == 0) return text;
    std::wstring full(GetFullPathNameW(text.c_str(), 0, nullptr, nullptr), L'\0');
    DWORD length = GetFullPathNameW(text.c_str(), DWORD(full.size()), full.data(), nullptr);
    if (!length || length >= full.size()) failed(ERROR_FILENAME_EXCED_RANGE);
    full.resize(length);
    return full.rfind(LR"(\\)", 0) == 0 ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

struct Handle {
    explicit Handle(HANDLE value) : value(value) {}
    Handle(const Handle&) = delete;
    ~Handle() {
        if (*this) CloseHandle(value);
    }
    explicit operator bool() const { return value && value != INVALID_HANDLE_VALUE; }
    const HANDLE value;
};

HANDLE handle_of(int file) { return LongToHandle(file); }

// A folder opens too, so that it can be told from a file that may not be read.
HANDLE open(const std::wstring& path, DWORD access, DWORD flags = 0) {
    return CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                       OPEN_EXISTING, flags | FILE_FLAG_BACKUP_SEMANTICS, nullptr);
}

// Windows gives one error for a folder that is missing and for one that is a file.
bool lies_below_a_file(std::wstring path) {
    for (size_t last; (last = path.rfind(L'\\')) != path.npos && last;) {
        path.resize(last);
        if (DWORD kind = GetFileAttributesW(path.c_str()); kind != INVALID_FILE_ATTRIBUTES)
            return !(kind & FILE_ATTRIBUTE_DIRECTORY);
    }
    return false;
}

int64_t in_ns(int64_t ticks) { return int64_t((uint64_t(ticks) - 116'444'736'000'000'000) * 100); }  // from 1601
int64_t joined(DWORD high, DWORD low) { return int64_t(uint64_t(high) << 32 | low); }

std::optional<Stamp> query(HANDLE file, DWORD& attributes) {
    BY_HANDLE_FILE_INFORMATION status;
    FILE_BASIC_INFO times;
    if (!GetFileInformationByHandle(file, &status) ||
        !GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times))
        return std::nullopt;
    attributes = status.dwFileAttributes;
    int64_t modified = times.LastWriteTime.QuadPart, changed = times.ChangeTime.QuadPart;  // FAT has only the first
    return Stamp{status.dwVolumeSerialNumber, joined(status.nFileIndexHigh, status.nFileIndexLow),
                 joined(status.nFileSizeHigh, status.nFileSizeLow), in_ns(modified), in_ns(changed ? changed : modified)};
}

// One call on a file, at an offset. Each thread waits on an event of its own, since they share the handle.
class Call {
public:
    Call(int file, int64_t offset) : file(handle_of(file)) {
        thread_local const Handle event(CreateEventW(nullptr, TRUE, FALSE, nullptr));
        if (!event) failed(ERROR_NO_SYSTEM_RESOURCES);
        place.Offset = DWORD(offset), place.OffsetHigh = DWORD(offset >> 32), place.hEvent = event.value;
    }

    DWORD error_after(BOOL is_done) {
        if (is_done || (GetLastError() == ERROR_IO_PENDING && GetOverlappedResult(file, &place, &bytes, TRUE))) return 0;
        return GetLastError();
    }

    const HANDLE file;
    OVERLAPPED place = {};
    DWORD bytes = 0;
};

}  // namespace

const char* const separators = "/\\";

// Without FILE_FLAG_OVERLAPPED, Windows lets only one thread at a time read through a handle.
int open_to_read(const std::string& path) {
    std::wstring name = wide(path);
    HANDLE file = open(name, GENERIC_READ, FILE_FLAG_OVERLAPPED);
    if (file != INVALID_HANDLE_VALUE) return HandleToLong(file);
    DWORD code = GetLastError();
    failed(code == ERROR_PATH_NOT_FOUND && lies_below_a_file(name) ? ERROR_DIRECTORY : code);
}

int duplicate(int file) {
    HANDLE process = GetCurrentProcess(), copy;
    if (!DuplicateHandle(process, handle_of(file), process, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS)) failed();
    return HandleToLong(copy);
}

void close(int file) { CloseHandle(handle_of(file)); }
void make_blocking(int) {}
size_t most_open_files() { return SIZE_MAX; }

int64_t read_at(int file, int64_t offset, int64_t bytes, uint8_t* to) {
    Call call(file, offset);
    DWORD count = DWORD(std::min<int64_t>(bytes, 16 << 20));  // network drives refuse much more
    DWORD code = call.error_after(ReadFile(call.file, to, count, &call.bytes, &call.place));
    if (code && code != ERROR_HANDLE_EOF) failed(code);
    return code ? 0 : call.bytes;
}

Stamp stamp_of(int file) {
    if (GetFileType(handle_of(file)) != FILE_TYPE_DISK) throw std::system_error(ESPIPE, std::generic_category());
    DWORD attributes;
    auto stamp = query(handle_of(file), attributes);
    if (!stamp) failed();
    if (attributes & FILE_ATTRIBUTE_DIRECTORY) throw std::system_error(EISDIR, std::generic_category());
    return *stamp;
}

std::optional<Stamp> stamp_at(const std::string& path) {
    DWORD attributes;
    Handle file(open(wide(path), FILE_READ_ATTRIBUTES));
    return file ? query(file.value, attributes) : std::nullopt;
}

bool is_link(const std::string& path) {
    DWORD kind = GetFileAttributesW(wide(path).c_str());
    return kind != INVALID_FILE_ATTRIBUTES && kind & FILE_ATTRIBUTE_REPARSE_POINT;
}

std::optional<std::string> link_target(const std::string& path) {
    Handle file(open(wide(path), FILE_READ_ATTRIBUTES));
    if (!file) return std::nullopt;
    std::wstring target(GetFinalPathNameByHandleW(file.value, nullptr, 0, 0), L'\0');
    DWORD length = GetFinalPathNameByHandleW(file.value, target.data(), DWORD(target.size()), 0);
    return length && length < target.size() ? std::optional(narrow(target.substr(0, length))) : std::nullopt;
}

int64_t file_clock_ns() {
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    return in_ns(joined(now.dwHighDateTime, now.dwLowDateTime));
}

const int64_t file_clock_slack_ns = 16'000'000;  // the system's tick, which covers that of exFAT

// libhdf5 locks every byte, and so this one too.
bool is_locked(int file) {
    Call call(file, lock_byte);
    DWORD code = call.error_after(LockFileEx(call.file, LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &call.place));
    if (!code) UnlockFileEx(call.file, 0, 1, 0, &call.place);
    return code == ERROR_LOCK_VIOLATION;
}

bool is_being_written(int file) { return is_locked(file); }

bool is_on_local_disk(int) { return false; }
bool is_cold(int, int64_t) { return false; }
void read_ahead(int, int64_t, int64_t) {}

uint8_t* allocate_pages(int64_t bytes) {
    return static_cast<uint8_t*>(VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void free_pages(uint8_t* memory, int64_t) { VirtualFree(memory, 0, MEM_RELEASE); }
void expect_to_fill(uint8_t*, int64_t) {}
int64_t divisible_page_bytes() { return 0; }

// Nobody can shorten a file while it is mapped, so a reader takes no map, and there are no faults to catch.
uint8_t* map(int file, int64_t offset, int64_t bytes, Access access) {
    if (access == Access::read) return nullptr;
    Handle section(CreateFileMappingW(handle_of(file), nullptr, PAGE_READWRITE, 0, 0, nullptr));
    if (!section) return nullptr;
    return static_cast<uint8_t*>(MapViewOfFile(section.value, FILE_MAP_WRITE, DWORD(offset >> 32), DWORD(offset), bytes));
}

void unmap(uint8_t* memory, int64_t) { UnmapViewOfFile(memory); }
void drop_pages(uint8_t*, int64_t) {}
void catch_map_faults(Map (*)(const uint8_t*)) {}
void stop_catching_map_faults() {}

void at_fork(void (*)(), void (*)(), void (*)()) {}
void without_signals(const std::function<void()>& start_threads) { start_threads(); }

}  // namespace slabwise::os
#endif
