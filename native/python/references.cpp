#include <nanobind/stl/array.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>
#include <zstd.h>

#include <charconv>
#include <cstring>
#include <optional>

#include "python/support.h"
#include "references/scanner.h"

namespace slabwise {
namespace {

using references::Reference;
using references::Table;

nb::tuple scan_references(nb::handle next_block, const std::array<int64_t, 4>& limits) {
    std::optional<Borrowed> block;
    references::NextBlock next = [&] {
        with_gil([&] { block.reset(), block.emplace(next_block()); });
        return std::string_view(reinterpret_cast<const char*>(block->bytes()), size_t(block->size()));
    };
    auto found = without_gil([&] { return references::scan(next, {limits[0], limits[1], limits[2], limits[3]}); });
    nb::dict fields;
    for (const auto& [name, text] : found.fields) fields[name.c_str()] = as_bytes(text);
    return nb::make_tuple(std::move(found.table), fields, found.fault.c_str());
}

// Of an array of NumPy's type S.
std::string_view text_at(const Borrowed& texts, int64_t count, int64_t row) {
    int64_t width = texts.size() / count;
    auto* text = reinterpret_cast<const char*>(texts.bytes()) + row * width;
    return {text, strnlen(text, size_t(width))};
}

void add(Table& table, nb::handle names, nb::handle sources, nb::handle offsets, nb::handle lengths) {
    Borrowed all_names(names), all_sources(sources), all_offsets(offsets), all_lengths(lengths);
    int64_t count = all_offsets.count<int64_t>();
    const int64_t *offset = all_offsets.column<int64_t>(count), *bytes = all_lengths.column<int64_t>(count);
    WithoutGil released;
    for (int64_t row = 0; row < count; ++row)
        table.add(text_at(all_names, count, row),
                  {table.number_of(text_at(all_sources, count, row)), offset[row], bytes[row]});
}

void locate(const Table& table, nb::bytes prefix, nb::bytes separator, const std::vector<int64_t>& grid,
            nb::handle keys, nb::handle out) {
    Borrowed all_keys(keys), rows(out, Borrowed::output);
    int64_t count = all_keys.count<int64_t>();
    const int64_t* key = all_keys.column<int64_t>(count);
    int64_t* row = rows.column<int64_t>(3 * count);
    for (int64_t side : grid) require(side > 0, "the grid is empty");
    std::string name(view_of(prefix)), between(view_of(separator));
    std::vector<int64_t> place(grid.size());
    WithoutGil released;
    references::Cursor cursor = table.cursor();
    for (size_t start = name.size(); count--; row += 3) {
        int64_t left = *key++;
        for (size_t axis = grid.size(); axis--; left /= grid[axis]) place[axis] = left % grid[axis];
        name.resize(start);
        for (size_t axis = 0; axis < grid.size(); ++axis) {
            char digits[20];
            if (axis) name.append(between);
            name.append(digits, size_t(std::to_chars(digits, std::end(digits), place[axis]).ptr - digits));
        }
        Reference found = cursor.seek(name) && cursor.name == name ? cursor.reference : Reference{-1, 0, 0};
        row[0] = found.source, row[1] = found.offset, row[2] = found.bytes;
    }
}

nb::list entries(const Table& table, nb::bytes first, int64_t most) {
    nb::list found;
    references::Cursor cursor = table.cursor();
    for (bool has_one = cursor.seek(view_of(first)); has_one && most-- > 0; has_one = cursor.next()) {
        const auto& [source, offset, bytes] = cursor.reference;
        found.append(nb::make_tuple(as_bytes(cursor.name), source, offset, bytes));
    }
    return found;
}

nb::bytes embedded(const Table& table, int64_t start, int64_t stop) {
    require(0 <= start && start <= stop && stop <= int64_t(table.embedded.size()), "the range is not embedded");
    return as_bytes(std::string(table.embedded.begin() + start, table.embedded.begin() + stop));
}

nb::list documents(const Table& table) {
    nb::list names;
    for (const std::string& name : table.documents) names.append(as_bytes(name));
    return names;
}

// For a set that is stored compressed, whose text may be far larger than memory.
struct ZstdStream {
    std::unique_ptr<ZSTD_DStream, decltype(&ZSTD_freeDStream)> state{ZSTD_createDStream(), ZSTD_freeDStream};

    nb::tuple decode(nb::handle stored, nb::handle room) {
        if (!state) throw std::bad_alloc();
        Borrowed from(stored), to(room, Borrowed::output);
        ZSTD_inBuffer input{from.bytes(), size_t(from.size()), 0};
        ZSTD_outBuffer output{to.bytes(), size_t(to.size()), 0};
        size_t left = without_gil([&] { return ZSTD_decompressStream(state.get(), &output, &input); });
        if (ZSTD_isError(left)) damaged("is damaged: its zstd data is invalid");
        return nb::make_tuple(input.pos, output.pos, left == 0);
    }
};

}  // namespace

void bind_references(nb::module_& module) {
    nb::class_<Table>(module, "ReferenceTable")
        .def("add", add)
        .def("finish", [](Table& table) { without_gil([&] { table.finish(); }); })
        .def("locate", locate)
        .def("entries", entries)
        .def("documents", documents)
        .def("embedded", embedded)
        .def("source", [](const Table& table, int64_t number) { return as_bytes(table.source(number)); })
        .def_prop_ro("sources", &Table::sources)
        .def_prop_ro("embedded_bytes", [](const Table& table) { return table.embedded.size(); });
    module.def("scan_references", scan_references);
    nb::class_<ZstdStream>(module, "ZstdStream").def(nb::init<>()).def("decode", &ZstdStream::decode);
}

}  // namespace slabwise
