// Workspaces between tasks. Lending them, instead of tying them to threads, lets a read free what it grew.
#pragma once

#include "codecs/filter.h"

namespace slabwise {

class Loan {
public:
    Loan();
    Loan(const Loan&) = delete;
    ~Loan();

    Workspace& get() const;

    struct Slot;

private:
    Slot* slot_;
};

// Frees the large buffers of idle workspaces, until they hold at most this much. Fresh pages cost a small read more
// than its decoding, so some are worth keeping.
void trim_workspaces(int64_t kept_bytes);

}  // namespace slabwise
