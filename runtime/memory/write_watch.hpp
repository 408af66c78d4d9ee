// Sees a write to some pages at no cost until one comes: they are made read-only, and a handler of faults notes the
// write and lets it go ahead. The GIL guards all but that handler.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace jitfuse {

class WriteWatch {
public:
    struct Stop {
        void operator()(WriteWatch* watch) const;
    };
    using Handle = std::unique_ptr<WriteWatch, Stop>;

    // Takes whole pages, which hold nothing else. Null if too many watches are in use. It is not yet armed.
    static Handle over(void* pages, size_t bytes);
    // Forgets earlier writes. False if the pages could not be protected.
    bool arm();
    bool has_seen_write() const { return has_seen_write_; }

    // Puts the handler back in front, once any watch has been armed, if another has taken its place.
    static void reinstall_handler();

private:
    // The handler. False if the address is in no watch.
    static bool let_write(const void* address);

    std::atomic<char*> first_{nullptr};  // null while the watch is free
    std::atomic<size_t> bytes_{0};
    std::atomic<bool> has_seen_write_{false};
};

}  // namespace jitfuse
