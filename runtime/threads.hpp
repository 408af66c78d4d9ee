// The process-wide thread count, and running a kernel on OpenMP's threads, which oneDNN shares.
#pragma once

#include <cstddef>
#include <cstdint>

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

// Both see that the kernel has room on the stack.
int run_on_this_thread(Kernel kernel, void** args, int64_t part = 0, int64_t parts = 1);
int run_on_all_threads(Kernel kernel, void** args);

void make_threads_fork_safe();

}  // namespace jitfuse
