// Copies between the device and ordinary memory, in the order of the main stream. On return the host's side is free to
// change, or filled in. The driver stages such a copy on one thread, so a large one is staged here on several.
#pragma once

#include "driver.hpp"

namespace jitfuse::cuda {

void upload_bytes(Address to, const void* from, size_t bytes);
void download_bytes(void* to, Address from, size_t bytes);
// Stores only the items that differ from those at `original`.
void download_changes(char* to, Address from, Address original, size_t bytes, size_t itemsize);

}  // namespace jitfuse::cuda
