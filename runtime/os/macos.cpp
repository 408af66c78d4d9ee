// What is particular to macOS.
#include <sys/mman.h>
#include <time.h>

#include "os.hpp"
#include "posix.hpp"

// Darwin's futex, on which libc++ builds `std::atomic::wait`. The documented names for it came only with macOS 14.4.
extern "C" int __ulock_wait(uint32_t operation, const void* address, uint64_t value, uint32_t timeout_us);
extern "C" int __ulock_wake(uint32_t operation, const void* address, uint64_t value);

namespace jitfuse::os {

namespace {

constexpr uint32_t compare_and_wait = 1, all_waiters = 0x100;

}  // namespace

const char* const openmp_name = nullptr;

bool is_main_thread() { return pthread_main_np(); }

void sleep_while_equal(const std::atomic<int>& word, int value, std::chrono::milliseconds longest) {
    __ulock_wait(compare_and_wait, &word, static_cast<uint32_t>(value), std::chrono::microseconds(longest).count());
}

void wake_all(const std::atomic<int>& word) { __ulock_wake(compare_and_wait | all_waiters, &word, 0); }

// The approximate clocks advance only when some thread is switched, which may be never while a kernel runs.
int64_t coarse_now_ns() { return clock_gettime_nsec_np(CLOCK_UPTIME_RAW); }

int current_cpu() { return -1; }

void leave_cpu(int) {}

std::vector<int> cpus_of_this_thread() { return {}; }

void confine_this_thread(const std::vector<int>&) {}

StackBounds own_stack() {
    const size_t size = pthread_get_stacksize_np(pthread_self());
    return {reinterpret_cast<uintptr_t>(pthread_get_stackaddr_np(pthread_self())) - size, size};
}

void prefer_huge_pages(void*, size_t) {}

namespace posix {

const int discard_advice = MADV_FREE;
const int stack_flags = 0;
const std::array<int, 2> write_signals{SIGBUS, SIGSEGV};

void name_other_thread(pthread_t, const char*) {}

void name_this_thread(const char* name) { pthread_setname_np(name); }

// Darwin derives `si_code` from the signal's number, differently on each processor, and also when `kill` has sent it.
bool may_be_denied_write(const siginfo_t&) { return true; }

Origin origin_of(const siginfo_t&) { return Origin::unknown; }

}  // namespace posix

}  // namespace jitfuse::os
