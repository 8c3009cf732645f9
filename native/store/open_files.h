#pragma once

namespace slabwise {

// For the end of a read of many files. On Windows, where an open file is hard to replace, every NamedFile gives up its
// descriptor. Elsewhere it does nothing.
void step_aside();

}  // namespace slabwise
