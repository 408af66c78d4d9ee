#include "threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <atomic>

namespace jitfuse {

namespace {
std::atomic<int> thread_count{1};
}

int num_threads() { return thread_count.load(std::memory_order_relaxed); }

void set_num_threads(int count) { thread_count = count; }

int run_on_all_threads(Kernel kernel, void** args) {
    const int count = num_threads();
    if (count == 1) return kernel(args, 0, 1);
    std::atomic<int> failure{0};
#pragma omp parallel num_threads(count)
    if (int status = kernel(args, omp_get_thread_num(), omp_get_num_threads())) failure = status;
    return failure;
}

// A child would wait for ever for the team of the thread that forked, so that team ends first.
void make_threads_fork_safe() {
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

}  // namespace jitfuse
