// Getting a team of a given size from OpenMP, which is otherwise free to start a smaller one.
#pragma once

#include <omp.h>
#include <sched.h>

namespace jitfuse {

// The most threads that a region gets if this thread starts it now. A nested region has new threads each time, or none.
inline int largest_team() { return omp_get_level() || !omp_get_max_active_levels() ? 1 : omp_get_thread_limit(); }

// While this lives, the calling thread's regions have exactly `size` threads, which must not exceed `largest_team()`.
class ExactTeam {
public:
    explicit ExactTeam(int size) : callers_size_(omp_get_max_threads()), was_dynamic_(omp_get_dynamic()) {
        thread_local bool has_place = false;
        if (!has_place) take_place();
        has_place = true;
        omp_set_num_threads(size);
        if (was_dynamic_) omp_set_dynamic(false);
    }
    ExactTeam(const ExactTeam&) = delete;
    ~ExactTeam() {
        omp_set_num_threads(callers_size_);
        if (was_dynamic_) omp_set_dynamic(true);
    }

private:
    // Where threads are bound, libgomp pins each thread to the first place when that first starts a region or asks for
    // its place. All of a program's threads would end up on one CPU, so it is made to do that now, and that is undone.
    static void take_place() {
        cpu_set_t cpus[8];  // as many as Linux can have
        if (!omp_get_num_places() || sched_getaffinity(0, sizeof cpus, cpus)) return;
        [[maybe_unused]] const volatile int place = omp_get_place_num();
        sched_setaffinity(0, sizeof cpus, cpus);
    }

    int callers_size_;
    bool was_dynamic_;
};

}  // namespace jitfuse
