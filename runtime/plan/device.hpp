// What a plan asks of an accelerator. Each of its buffers has its place on the host, and may have a twin on the device.
// The `_cuda` extension implements this, so nothing here depends on a driver.
#pragma once

#include <cstdint>
#include <memory>

#include "../lending.hpp"

namespace jitfuse {

// What a step does with some memory. An update writes some items and a rewrite all. An overwrite also needs none of
// the old contents, and a discard only says that there are none.
enum class Use : uint8_t { read, update, overwrite, rewrite, discard };

// The host's address of something, and the number of the input, result, constant or arena in which it lies.
struct Spot {
    uint32_t buffer;
    char* address;
};

// Memory that outlives a call unchanged, with room for a device to keep its copy.
struct Lasting {
    char* start;
    size_t bytes;
    uint64_t version;
    std::shared_ptr<void>* copy;
};

struct Binding {
    enum class Kind : uint8_t { input, result, constant, arena } kind;
    char* data;
    size_t bytes;          // unless it is an array
    PyArrayObject* array;  // or null
    std::optional<Lasting> lasting;
};

// One run of a plan. Only `bind` and `keep_results` need the GIL.
class DeviceCall {
public:
    virtual ~DeviceCall() = default;
    // Is called once, with each of the plan's own buffers in order.
    virtual void bind(std::vector<Binding> buffers) = 0;
    // Makes the memory that starts at a spot ready for a step on one side.
    virtual void use(Spot spot, size_t bytes, Use use, bool on_device) = 0;
    virtual void run(const void* step, const Spot* operands) = 0;
    // Issues the steps that are waiting, and gives an address on the device, where Python is about to launch kernels.
    virtual uint64_t expose(Spot spot) = 0;
    // Copies or swaps the contents of two temporaries or results, wherever they are.
    virtual void move(Spot to, Spot from, size_t bytes, bool swaps) = 0;
    virtual void end_turn() = 0;
    virtual void wait() = 0;
    // Brings the caller's arrays up to date, since Python is about to read or change them. It takes the GIL's holder.
    virtual void hand_over() = 0;
    // Brings the caller's arrays and the results up to date, but for those that the caller wants on the device.
    virtual void finish(bool is_complete) = 0;
    virtual void keep_results() = 0;

    size_t step = 0;  // that is running, for the record of transfers
};

class Device {
public:
    virtual ~Device() = default;
    virtual std::unique_ptr<DeviceCall> begin(Lender* lender) = 0;
};

}  // namespace jitfuse
