// What is particular to Linux.
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "os.hpp"
#include "posix.hpp"

namespace jitfuse::os {

namespace {

struct Cpus {
    cpu_set_t sets[8] = {};  // as many as Linux can have

    static Cpus of_thread(pid_t thread) {
        Cpus cpus;
        sched_getaffinity(thread, sizeof cpus.sets, cpus.sets);
        return cpus;
    }

    bool confine_this_thread() const { return !sched_setaffinity(0, sizeof sets, sets); }
};

}  // namespace

const char* const openmp_name = "libgomp.so.1";

bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

void sleep_while_equal(const std::atomic<int>& word, int value, std::chrono::milliseconds longest) {
    const timespec limit{longest.count() / 1000, longest.count() % 1000 * 1'000'000};
    syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, longest.count() ? &limit : nullptr, nullptr, 0);
}

void wake_all(const std::atomic<int>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0); }

int64_t coarse_now_ns() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

int current_cpu() { return sched_getcpu(); }

void leave_cpu(int cpu) {
    const Cpus allowed = Cpus::of_thread(0);
    Cpus others = allowed;
    CPU_CLR_S(cpu, sizeof others.sets, others.sets);
    if (others.confine_this_thread()) allowed.confine_this_thread();
}

std::vector<int> cpus_of_this_thread() {
    const Cpus own = Cpus::of_thread(0);
    std::vector<int> numbers;
    for (size_t number = 0; number < CHAR_BIT * sizeof own.sets; ++number) {
        if (CPU_ISSET_S(number, sizeof own.sets, own.sets)) numbers.push_back(number);
    }
    return numbers;
}

void confine_this_thread(const std::vector<int>& numbers) {
    Cpus cpus = numbers.empty() ? Cpus::of_thread(getpid()) : Cpus();
    for (int number : numbers) CPU_SET_S(number, sizeof cpus.sets, cpus.sets);
    cpus.confine_this_thread();
}

StackBounds own_stack() {
    void* low = nullptr;
    size_t size = 0;
    pthread_attr_t attributes;
    if (!pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, &low, &size);
        pthread_attr_destroy(&attributes);
    }
    return {reinterpret_cast<uintptr_t>(low), size};
}

void prefer_huge_pages(void* first, size_t bytes) { madvise(first, bytes, MADV_HUGEPAGE); }

namespace posix {

const int discard_advice = MADV_DONTNEED;
const int stack_flags = MAP_STACK;
const std::array<int, 2> write_signals{SIGSEGV};

void name_other_thread(pthread_t thread, const char* name) { pthread_setname_np(thread, name); }

void name_this_thread(const char*) {}

bool may_be_denied_write(const siginfo_t& info) { return info.si_code == SEGV_ACCERR; }

Origin origin_of(const siginfo_t& info) { return info.si_code <= 0 ? Origin::sent : Origin::fault; }

}  // namespace posix

}  // namespace jitfuse::os
