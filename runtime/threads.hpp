// The process-wide thread count, and running a kernel on OpenMP's threads, which oneDNN shares.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "stack.hpp"

namespace jitfuse {

// Does share `part` of `parts` of its work, and returns 0 or a `Failure`.
using Kernel = int (*)(void** args, int64_t part, int64_t parts);
enum Failure { out_of_memory = 1, library_error = 2 };

int num_threads();
void set_num_threads(int count);
// How many of those threads OpenMP gives the calling thread now.
int team_size();
// The room on the stack of one of OpenMP's threads, or 0 if the caller gets none.
size_t worker_stack_bytes();

// A kernel's parts, which the threads claim in order until `is_stopped`. The calling thread runs `look` after each of
// its own, and while it waits for the others.
struct Pieces {
    int64_t count;
    const std::atomic<bool>& is_stopped;
    stack::Task look;
};

// Both see that the kernel has room on the stack.
int run_on_this_thread(Kernel kernel, void** args, int64_t part = 0, int64_t parts = 1);
int run_on_all_threads(Kernel kernel, void** args, const Pieces* pieces = nullptr);

void make_threads_fork_safe();

}  // namespace jitfuse
