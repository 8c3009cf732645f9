// A chunk as it is stored, turned into work for the kernels.
#pragma once

#include "codecs/chain.h"
#include "device/staging.h"

namespace slabwise::device {

struct StoredChunk {
    Extent stored;
    const Chain& chain;
    int64_t bytes;  // decoded
};

// What bounds the speed at which a device decodes such chunks: "deflate" or "lz4", whose streams are serial, "blocks",
// "shuffle", or with nothing to decode, "store". Nothing if it cannot.
std::optional<std::string> kernel_for(const std::vector<Filter>& filters, int64_t chunk_bytes);

// Adds a job that decodes the chunk and stores the box. False where the host has to decode it instead: for a codec
// without a kernel, an unusual header, or a chunk too large for a slot. `complete` is as for Lease::slot_that.
bool add_stored(Staging::Lease& lease, const Job& job, Buffer result, const Box& box, const StoredChunk& chunk,
                Workspace& workspace, const std::function<void()>& complete);

}  // namespace slabwise::device
