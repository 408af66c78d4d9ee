#include "stack.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <memory>
#include <utility>

namespace jitfuse::stack {

namespace {

constexpr size_t large_bytes = size_t{16} << 20, guard_bytes = size_t{1} << 20;

struct Bounds {
    uintptr_t low;
    size_t size;
    bool is_known;
};

[[gnu::noinline]] Bounds own_bounds() {
    void* low = nullptr;
    size_t size = 0;
    pthread_attr_t attributes;
    if (!pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, &low, &size);
        pthread_attr_destroy(&attributes);
    }
    return {reinterpret_cast<uintptr_t>(low), size, true};
}

struct Unmap {
    void operator()(char* memory) const { munmap(memory, guard_bytes + large_bytes); }
};
using Spare = std::unique_ptr<char, Unmap>;

// Only the pages that are touched take memory.
Spare new_spare() {
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    void* const memory = mmap(nullptr, guard_bytes + large_bytes, PROT_NONE, flags, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    Spare spare(static_cast<char*>(memory));
    if (mprotect(spare.get() + guard_bytes, large_bytes, PROT_READ | PROT_WRITE)) return nullptr;
    return spare;
}

// A task that is on the spare stack, and what it has asked the thread's own stack to run.
struct Visit {
    Task task;
    const Task* request;
    ucontext_t own, spare;
};

thread_local Visit* visit = nullptr;  // null while the thread is on its own stack

}  // namespace

size_t bytes_left() {
    thread_local Bounds known{};
    if (!known.is_known) known = own_bounds();
    const size_t left = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - known.low;
    return left < known.size ? left : 0;
}

bool run_on_spare(Task task) {
    if (visit) {
        task();
        return true;
    }
    thread_local Spare idle;
    Spare spare = idle ? std::move(idle) : new_spare();  // a request may come here again
    if (!spare) return false;
    Visit current{task, nullptr, {}, {}};
    getcontext(&current.spare);
    current.spare.uc_stack.ss_sp = spare.get() + guard_bytes;
    current.spare.uc_stack.ss_size = large_bytes;
    current.spare.uc_link = &current.own;
    makecontext(&current.spare, [] { visit->task(); }, 0);
    for (;;) {
        visit = &current;
        swapcontext(&current.own, &current.spare);
        visit = nullptr;
        if (!current.request) break;
        (*std::exchange(current.request, nullptr))();
    }
    idle = std::move(spare);
    return true;
}

void run_on_own(Task task) {
    if (!visit) return task();
    visit->request = &task;
    swapcontext(&visit->spare, &visit->own);
}

bool run_on_new_thread(Task task) {
    const auto start = [](void* it) -> void* {
        (*static_cast<Task*>(it))();
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, large_bytes);
    pthread_t thread;
    const bool has_started = !pthread_create(&thread, &attributes, start, &task);
    pthread_attr_destroy(&attributes);
    if (has_started) pthread_join(thread, nullptr);
    return has_started;
}

}  // namespace jitfuse::stack
