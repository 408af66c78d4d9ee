// The process-wide thread count, and running a kernel on that many threads.
#pragma once

#include <atomic>
#include <cstdint>

#include "stack.hpp"

namespace jitfuse {

// Does share `part` of `parts` of its work, and returns 0 or a `Failure`.
using Kernel = int (*)(void** args, int64_t part, int64_t parts);
enum Failure { out_of_memory = 1, library_error = 2 };

int num_threads();
void set_num_threads(int count);
// How many of those the calling thread uses now. OpenMP's limits hold, and inside one of its regions it is one.
int team_size();

// A kernel's parts, which the threads claim in order until `is_stopped`. The calling thread runs `look` after each of
// its own, and while it waits for the others.
struct Pieces {
    int64_t count;
    const std::atomic<bool>& is_stopped;
    stack::Task look;
};

// These see that the kernel has room on the stack.
int run_on_this_thread(Kernel kernel, void** args, int64_t part = 0, int64_t parts = 1);
// The kernel is worth cutting into at most `tasks` parts. With 0, it has exactly one part for each thread.
int run_in_tasks(Kernel kernel, void** args, int64_t tasks);
int run_in_pieces(Kernel kernel, void** args, const Pieces& pieces);

}  // namespace jitfuse
