#pragma once

#include "device/staging.h"
#include "plan/sinks.h"

namespace slabwise::device {

// Fills each request's Destination. A chunk crosses the bus as it is stored if the kernels are to decode it, and
// otherwise as its selected elements. The results are complete once the Staging has finished.
class DeviceSink final : public Sink {
public:
    explicit DeviceSink(Staging& staging) : Sink(bytes), staging_(staging) {}
    void take(const Read& read, const Ranges*, Budget budget) override;

private:
    Staging& staging_;
};

}  // namespace slabwise::device
