// What Linux and macOS each give to the code that they share.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <array>

namespace jitfuse::os::posix {

// Linux names a thread from outside, so that it has its name at once. On macOS a thread can only name itself.
void name_other_thread(pthread_t thread, const char* name);
void name_this_thread(const char* name);

extern const int discard_advice, stack_flags;  // for `madvise` and `mmap`

// The signals by which a write to a read-only page may be reported, padded with zeros.
extern const std::array<int, 2> write_signals;
bool may_be_denied_write(const siginfo_t& info);

enum class Origin { fault, sent, unknown };
Origin origin_of(const siginfo_t& info);

}  // namespace jitfuse::os::posix
