// libhdf5 encodes the chunks that are written in parts, and its plugin for Zstandard adds no checksum.
#pragma once

namespace slabwise {

// Takes the plugin's H5Z_class2_t, which must stay loaded, and gives one to register in its place.
const void* wrap_zstd_filter(const void* plugin);

// For the calling thread, in pairs that may nest. Outside them, as in a user's calls of h5py, the plugin does the work.
void use_zstd_checksums(bool is_on);

}  // namespace slabwise
