// Runs a plan's steps on the device, and copies memory between the two sides only when a step finds it out of date.
#pragma once

#include "../plan/device.hpp"
#include "queue.hpp"

namespace jitfuse::cuda {

struct Traffic {
    size_t count = 0, bytes = 0;
};

// By the number of the step that needed them, and whether they went to the device.
using Transfers = std::map<std::pair<size_t, bool>, Traffic>;

// What one plan keeps between its calls.
class PlanOnDevice : public Device {
public:
    // Kernels take a dense input to start at a multiple of 16 bytes, unless the plan writes to inputs that overlap.
    explicit PlanOnDevice(bool inputs_overlap) : inputs_overlap(inputs_overlap) {}
    std::unique_ptr<DeviceCall> begin(Lender* lender) override;

    const bool inputs_overlap;
    Graphs graphs;
    std::map<size_t, std::shared_ptr<void>> constants;  // their copies, by buffer. The GIL guards this and the next
    Transfers last_transfers;
};

}  // namespace jitfuse::cuda
