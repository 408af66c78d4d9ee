// Memory that has a place on the host and one on the device.
#pragma once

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
    bool has_pages = false;  // whether the host's side has ever been used
};

}  // namespace jitfuse::cuda
