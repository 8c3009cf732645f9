// Object headers, versions 1 and 2 (IV.A.1): the messages that describe a group, a dataset or a named datatype.
#pragma once

#include <optional>
#include <vector>

#include "hdf5/file.h"

namespace slabwise::hdf5 {

enum class Type {
    dataspace = 0x01,
    link_info = 0x02,
    datatype = 0x03,
    old_fill_value = 0x04,
    fill_value = 0x05,
    link = 0x06,
    external_files = 0x07,
    data_layout = 0x08,
    filter_pipeline = 0x0B,
    attribute = 0x0C,
    shared_message_table = 0x0F,
    continuation = 0x10,
    symbol_table = 0x11,
    attribute_info = 0x15,
    cache_image = 0x18,
};

struct Message {
    static constexpr int shared = 2;  // the flag of one that only points to the real message

    Type type;
    int flags;
    int64_t creation_order, address;
    std::string data;
};

class Object {
public:
    enum Kind { group, dataset, datatype };

    Object(std::shared_ptr<const File> file, int64_t address);

    Kind kind() const;
    const Message* find(Type type) const;

    // The first message of a type, from wherever it is shared.
    std::optional<std::string> data_of(Type type, int depth = 0) const;
    std::string required(Type type) const;

    const std::shared_ptr<const File> file;
    const int64_t address;
    bool tracks_attribute_order = false;
    std::vector<Message> messages;
};

// What a shared message points to (IV.A.2): a message in another object's header, or in a heap of the file.
std::string follow_shared(const std::shared_ptr<const File>& file, Type type, std::string_view pointer, int depth = 0);
std::string shared_in_heap(const std::shared_ptr<const File>& file, Type type, std::string_view heap_id);

// The object that holds a shared message, unless a heap does.
std::optional<int64_t> shared_owner(const File& file, std::string_view pointer);

}  // namespace slabwise::hdf5
