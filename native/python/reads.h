// The arguments that the bindings of reads share.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "plan/pipeline.h"
#include "python/support.h"

namespace slabwise {

using Cast = std::optional<std::pair<std::string, std::string>>;  // NumPy's names of two types, or of a type and a fold
using Settings = std::tuple<int, int64_t, int64_t>;

// For one call from Python.
inline Budget budget_of(const Settings& settings) {
    admission.begin_call();
    return {std::max(std::get<0>(settings), 1), std::get<1>(settings), std::get<2>(settings)};
}

inline Transfer transfer_for(const Layout& layout, const Cast& cast) {
    Transfer transfer = cast ? Transfer(cast->first, cast->second) : Transfer(layout.item_bytes);
    require(transfer.from_bytes == layout.item_bytes, "the cast is for another type");
    return transfer;
}

// A read-only NumPy array with a copy of the numbers.
inline nb::object as_table(const void* numbers, size_t rows, size_t columns) {
    nb::bytes copy(numbers, rows * columns * sizeof(int64_t));
    return nb::module_::import_("numpy").attr("frombuffer")(copy, "i8").attr("reshape")(rows, columns);
}

// Pairs of an item's number and its exception.
nb::list as_list(const std::vector<Fault>& faults);

}  // namespace slabwise
