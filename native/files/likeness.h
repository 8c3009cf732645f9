// Telling by their stored bytes which HDF5 files have the same attributes and coordinates as one that Python has opened.
//
// Other bytes may still mean the same, so Python compares the values of whatever differs here.
#pragma once

#include "files/finder.h"
#include "hdf5/object_header.h"

namespace slabwise {

// A dataset to compare. The first is the one that a finder finds, and the others include all its dimension scales.
struct Probe {
    enum Depth { place, attributes, values };  // each compares what the one before does, and more

    std::vector<std::string> path;  // through hard links
    int depth;
};

class Likeness {
public:
    static constexpr size_t most_probes = 62;

    Likeness(const Layout& model, std::vector<Probe> probes, std::vector<std::string> attribute_names);

    // A bit for each probe that differs from the model's.
    int64_t differences(const hdf5::Object& root, const hdf5::Object& dataset) const;

private:
    std::vector<std::optional<std::string>> describe(const hdf5::Object& root, const hdf5::Object& dataset) const;

    std::vector<Probe> probes_;
    std::vector<std::string> attribute_names_;
    std::vector<std::optional<std::string>> expected_;
};

// A finder that leaves a file to Python if it differs from the model in any way.
std::shared_ptr<Finder> only_like(std::shared_ptr<const Finder> finder, Likeness likeness);

}  // namespace slabwise
