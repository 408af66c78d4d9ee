// Room on the stack for kernels, oneDNN and LLVM, whatever the size of the calling thread's own.
#pragma once

#include <cstddef>

namespace jitfuse::stack {

// A borrowed callable. It must not throw, as nothing unwinds from one stack to another.
class Task {
public:
    template <typename Callable>
    explicit Task(Callable* callable) : callable_(callable), call_([](void* it) { (*static_cast<Callable*>(it))(); }) {}
    void operator()() const { call_(callable_); }

private:
    void* callable_;
    void (*call_)(void*);
};

// The bytes below the caller's frame, or 0 if the caller is not on its thread's own stack.
size_t bytes_left();

// Several times what the largest kernel takes for its rows of scratch, tables and packed blocks.
inline bool has_room() { return bytes_left() >= size_t{1} << 20; }

// Each runs the task on a large stack and waits for it. False if there was no memory for that stack.
bool run_on_spare(Task task);  // the task must not run Python, which checks its depth against the thread's own stack
bool run_on_new_thread(Task task);

// Lets a task on the spare stack run Python. Anywhere else it just runs the task.
void run_on_own(Task task);

}  // namespace jitfuse::stack
