// The process's worker threads. They help with the parts of a kernel if they happen to be running: the caller does
// every part that no worker has begun, so it never waits for a thread that has no core.
#pragma once

#include "threads.hpp"

namespace jitfuse::workers {

constexpr int most_threads = 1024;

struct Cut {
    int threads;
    int parts_each;  // at most 8
};

// Runs each part of a kernel once, part 0 on the calling thread, and gives 0 or a `Failure`. The team has `size` threads,
// which the cut need not all use. Any number of threads may be in here at once. The caller runs `look`, if there is one,
// now and then while it waits for a worker to finish.
int run(Kernel kernel, void** args, int size, Cut cut, const stack::Task* look = nullptr);

void make_fork_safe();

}  // namespace jitfuse::workers
