// Copying rows of bytes that lie apart, where waiting for memory takes longer than the copy itself.
#pragma once

#include "copy/box.h"

namespace slabwise {

// The processor's own prefetching needs several lines to notice a run, and starts over at each page.
bool suit_prefetching(const Loop& rows, int64_t bytes);
void prefetch_rows(const Loop& rows, int64_t bytes, const uint8_t* from, uint8_t* to);

// An ordinary store first fetches the line that it overwrites. A streaming store goes straight to memory.
bool suit_streaming(const Loop& rows, int64_t bytes);
void stream_rows(const Loop& rows, int64_t bytes, const uint8_t* from, uint8_t* to);

}  // namespace slabwise
