// Large blocks are kept for reuse, because the page faults of a fresh one cost more than filling it.
// One that stays idle for two or three seconds goes back to the system.
#pragma once

#include "../python.hpp"

namespace jitfuse::pool {

constexpr size_t smallest_block = size_t{64} << 10;

void* take(size_t bytes) noexcept;  // aligned to 4,096 bytes, or null
void give_back(void* block) noexcept;
size_t idle_bytes();
void start();

// An ordinary array that owns its memory. From `smallest_block` bytes up, that memory is the pool's.
py::object new_array(const Layout& layout);

struct GiveBack {
    void operator()(void* block) const { give_back(block); }
};
using Block = std::unique_ptr<void, GiveBack>;

}  // namespace jitfuse::pool
