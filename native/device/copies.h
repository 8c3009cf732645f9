// Strided copies to, from and within a device, on all threads.
#pragma once

#include "device/staging.h"

namespace slabwise::device {

// The box's offsets count from the starts of the source and the result. Each throws a Failure for a value that a cast
// would change.
void upload(Staging& staging, const uint8_t* source, Buffer result, const Box& box, const Transfer& transfer,
            int threads);
void download(Staging& staging, Buffer source, uint8_t* result, const Box& box, const Transfer& transfer, int threads);
void copy_within(Staging& staging, Buffer source, Buffer result, const Box& box, const Transfer& transfer);

}  // namespace slabwise::device
