// Memory that has a place on the host and one on the device, and the loans of such memory to a call.
#pragma once

#include "../python.hpp"
#include "driver.hpp"

namespace jitfuse::cuda {

// Which sides hold the current contents.
struct Sides {
    bool host = true, device = true;
};

struct Twin {
    char* host;
    size_t bytes;
    Address device = 0;            // or 0 until it is needed
    std::shared_ptr<Block> block;  // unless another library owns the device's memory
    Sides sides;
};

// The arrays that a caller keeps on the device. Each is lent as a NumPy array whose own memory is not filled in.
class Loans {
public:
    virtual ~Loans() = default;
    // The twin that holds this address of the host's, if it is lent and its contents may be on the device alone.
    virtual Twin* twin_at(const char* address) = 0;
    // Whether the plan that starts now is to leave its results on the device.
    virtual bool wants_results() const = 0;
    virtual void keep(PyArrayObject* result, Twin twin) = 0;
    // Fills in the host's side of every twin, which from then on is ordinary memory.
    virtual void bring_home() = 0;

    static inline thread_local Loans* current = nullptr;
};

}  // namespace jitfuse::cuda
