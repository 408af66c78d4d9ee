#include "stack.hpp"

#include <cstdint>
#include <memory>
#include <utility>

#include "os/os.hpp"

namespace jitfuse::stack {

namespace {

constexpr size_t large_bytes = size_t{16} << 20;

// A task that is on the spare stack, and what it has asked the thread's own stack to run.
struct Visit {
    Task task;
    const Task* request;
    os::Fiber& spare;
};

thread_local Visit* visit = nullptr;  // null while the thread is on its own stack

}  // namespace

size_t bytes_left() {
    thread_local struct {
        os::StackBounds bounds;
        bool is_known;
    } own{};
    if (!own.is_known) own = {os::own_stack(), true};
    const size_t left = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - own.bounds.low;
    return left < own.bounds.size ? left : 0;
}

bool run_on_spare(Task task) {
    if (visit) {
        task();
        return true;
    }
    thread_local std::unique_ptr<os::Fiber> idle;
    std::unique_ptr<os::Fiber> spare = idle ? std::move(idle) : os::Fiber::with_stack(large_bytes);  // a request may come here again
    if (!spare) return false;
    Visit current{task, nullptr, *spare};
    visit = &current;
    const bool has_started = spare->start([] { visit->task(); });
    for (visit = nullptr; current.request; visit = nullptr) {
        (*std::exchange(current.request, nullptr))();
        visit = &current;
        spare->resume();
    }
    idle = std::move(spare);
    return has_started;
}

void run_on_own(Task task) {
    if (!visit) return task();
    visit->request = &task;
    visit->spare.suspend();
}

bool run_on_new_thread(Task task) {
    os::Thread thread;
    if (!thread.start([](void* it) { (*static_cast<Task*>(it))(); }, &task, large_bytes)) return false;
    thread.join();
    return true;
}

}  // namespace jitfuse::stack
