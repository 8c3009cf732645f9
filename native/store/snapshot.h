// One version of a stored object.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/lru.h"
#include "store/source.h"

namespace slabwise {

using Ranges = std::vector<std::pair<int64_t, int64_t>>;  // offsets and sizes

// Owns an open file. Its failures throw std::system_error.
class Descriptor {
public:
    explicit Descriptor(const std::string& path) : number(os::open_to_read(path)) {}
    // A borrowed one stays its owner's. A copy would share the owner's locks, and hold them after the owner has closed.
    explicit Descriptor(int original, bool is_borrowed = false)
        : number(is_borrowed ? original : os::duplicate(original)), is_borrowed(is_borrowed) {}
    Descriptor(const Descriptor&) = delete;
    ~Descriptor() {
        if (!is_borrowed) os::close(number);
    }

    Stamp stamp() const { return os::stamp_of(number); }

    const int number;
    const bool is_borrowed = false;
};

// File times advance in ticks. Until that of a file's last change is over, another change might not show.
bool has_settled(const Stamp& stamp);

class Snapshot {
public:
    explicit Snapshot(const Stamp& stamp) : stamp(stamp) {}
    virtual ~Snapshot() = default;

    int64_t size() const { return stamp[2]; }
    virtual void read(int64_t offset, int64_t bytes, uint8_t* to) const = 0;  // all of them, or it throws
    virtual void expect(const Ranges& ranges) const = 0;                      // a hint that these are read next

    // Null unless the bytes lie in a local file as they are.
    virtual std::shared_ptr<const Descriptor> descriptor() const { return nullptr; }

    // The `size` of a file that grows leaves room for what is yet to come.
    virtual bool grows() const { return false; }
    virtual int64_t size_now() const { return size(); }

    const Stamp stamp;
};

// Holds a descriptor only while among the most recently opened, and opens the file again when needed.
class NamedFile : public Snapshot {
public:
    ~NamedFile() override { release(); }

    void read(int64_t offset, int64_t bytes, uint8_t* to) const override;
    std::shared_ptr<const Descriptor> descriptor() const override;
    void release() const;

protected:
    NamedFile(const std::string& path, std::shared_ptr<const Descriptor> opened, const Stamp& stamp);
    std::shared_ptr<const Descriptor> held() const;
    virtual bool is_same(const Stamp& found) const = 0;  // on opening it again

    const std::string path_;

private:
    void hold(std::shared_ptr<const Descriptor> opened) const;
    void exchange(std::shared_ptr<const Descriptor>& other) const;

    // These change under the lock of the process's list of open files. The descriptor also changes under this file's
    // stripe, which is enough to read it.
    mutable std::shared_ptr<const Descriptor> descriptor_;
    mutable std::list<const NamedFile*>::iterator place_;
};

// A file at rest, whose stamp tells of every change.
class LocalFile final : public NamedFile {
public:
    explicit LocalFile(const std::string& path) : LocalFile(path, std::make_shared<Descriptor>(path)) {}

    void expect(const Ranges& ranges) const override;

    bool changed() const;
    bool is_current() const { return os::stamp_at(path_) == stamp; }  // it is unchanged, and still has its name
    bool is_settled() const { return has_settled(stamp); }
    bool is_locked_by_writer() const { return os::is_locked(descriptor()->number); }
    // For a file with a writer's mark, which may be left over. Asking can take a lock, so it comes last.
    bool is_being_written() const { return !is_current() || os::is_being_written(descriptor()->number); }

private:
    LocalFile(const std::string& path, std::shared_ptr<const Descriptor> opened)
        : NamedFile(path, opened, opened->stamp()) {}
    bool is_same(const Stamp& found) const override { return found == stamp; }
};

// A file that a writer has open. Its times say nothing, so whoever opens it makes up the stamp, and judges changes.
class LiveFile final : public NamedFile {
public:
    LiveFile(const std::string& path, int descriptor, const Stamp& stamp, bool grows)  // it copies the descriptor
        : NamedFile(path, std::make_shared<Descriptor>(descriptor), stamp), grows_(grows) {}

    void expect(const Ranges&) const override {}
    bool grows() const override { return grows_; }
    int64_t size_now() const override { return grows_ ? descriptor()->stamp()[2] : size(); }

private:
    bool is_same(const Stamp& found) const override { return found[0] == stamp[0] && found[1] == stamp[1]; }

    bool grows_;
};

// A finished file that has no name to be opened by, such as a temporary one. So it keeps its descriptor.
class ScratchFile final : public Snapshot {
public:
    ScratchFile(int descriptor, const Stamp& stamp, bool is_borrowed)
        : Snapshot(stamp), descriptor_(std::make_shared<Descriptor>(descriptor, is_borrowed)) {}

    void read(int64_t offset, int64_t bytes, uint8_t* to) const override;
    void expect(const Ranges&) const override {}
    std::shared_ptr<const Descriptor> descriptor() const override { return descriptor_; }

private:
    std::shared_ptr<const Descriptor> descriptor_;
};

}  // namespace slabwise
