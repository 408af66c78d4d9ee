// The process-wide thread count, and running a kernel on OpenMP's threads, which oneDNN shares.
#pragma once

#include <cstdint>

namespace jitfuse {

// Does share `part` of `parts` of its work, and returns 0 or a `Failure`.
using Kernel = int (*)(void** args, int64_t part, int64_t parts);
enum Failure { out_of_memory = 1, library_error = 2 };

int num_threads();
void set_num_threads(int count);
int run_on_all_threads(Kernel kernel, void** args);
void make_threads_fork_safe();

}  // namespace jitfuse
