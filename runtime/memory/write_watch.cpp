#include "write_watch.hpp"

#include <array>
#include <cstdint>

#include "../os/os.hpp"

namespace jitfuse {

namespace {

// Each splits a mapping in three, and Linux allows a process 65,530.
std::array<WriteWatch, 8192> watches;
bool has_handler = false;

}  // namespace

WriteWatch::Handle WriteWatch::over(void* pages, size_t bytes) {
    for (WriteWatch& watch : watches) {
        if (watch.first_) continue;
        watch.bytes_ = bytes;
        watch.first_ = static_cast<char*>(pages);
        return Handle(&watch);
    }
    return nullptr;
}

void WriteWatch::Stop::operator()(WriteWatch* watch) const {
    os::protect_pages(watch->first_, watch->bytes_, os::Access::read_and_write);
    watch->first_ = nullptr;
}

// This clears the flag before it protects, and the handler sets it after it unprotects. So however they meet, pages
// that can be written end up with the flag set.
bool WriteWatch::arm() {
    has_seen_write_ = false;
    has_handler = true;
    if (os::catch_writes(let_write) && os::protect_pages(first_, bytes_, os::Access::read)) return true;
    has_seen_write_ = true;
    return false;
}

bool WriteWatch::let_write(const void* address) {
    for (WriteWatch& watch : watches) {
        char* const first = watch.first_;
        const size_t bytes = watch.bytes_, offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(first);
        if (!first || offset >= bytes || watch.first_ != first) continue;
        if (!os::protect_pages(first, bytes, os::Access::read_and_write)) return false;
        watch.has_seen_write_ = true;
        return true;
    }
    return false;
}

void WriteWatch::reinstall_handler() {
    if (has_handler) os::catch_writes(let_write);
}

}  // namespace jitfuse
