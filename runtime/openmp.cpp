#include "openmp.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <optional>

#include "os/os.hpp"

namespace jitfuse::openmp {

namespace {

struct Functions {
    int (*get_level)(), (*get_max_active_levels)(), (*get_thread_limit)();
    int (*get_num_places)(), (*get_place_num_procs)(int);
    void (*get_place_proc_ids)(int, int*);
};

std::optional<Functions> load_functions() {
    if (!os::openmp_name) return std::nullopt;
    const os::Library library(os::openmp_name);
    Functions found{};
    const bool has_all = library.find("omp_get_level", found.get_level) &&
                         library.find("omp_get_max_active_levels", found.get_max_active_levels) &&
                         library.find("omp_get_thread_limit", found.get_thread_limit) &&
                         library.find("omp_get_num_places", found.get_num_places) &&
                         library.find("omp_get_place_num_procs", found.get_place_num_procs) &&
                         library.find("omp_get_place_proc_ids", found.get_place_proc_ids);
    return has_all ? std::optional(found) : std::nullopt;
}

std::optional<long> number_in(const char* variable) {
    const char* const text = std::getenv(variable);
    char* end = nullptr;
    const long number = text ? std::strtol(text, &end, 10) : 0;
    return end != text ? std::optional(number) : std::nullopt;
}

int limit_in_environment() {
    if (number_in("OMP_MAX_ACTIVE_LEVELS") == 0) return 1;
    const long limit = number_in("OMP_THREAD_LIMIT").value_or(0);
    return limit > 0 ? std::min<long>(limit, INT_MAX) : INT_MAX;
}

const std::optional<Functions> omp = load_functions();
const int environments_limit = limit_in_environment();

// With no library to ask, a copy that some wheel brought may still have pinned the main thread. The thread that loads
// the runtime is let onto every place meanwhile, by jitfuse/base/affinity.py.
std::vector<int> find_bound_cpus() {
    if (!omp) {
        const bool may_bind = std::getenv("OMP_PROC_BIND") || std::getenv("OMP_PLACES") || std::getenv("GOMP_CPU_AFFINITY");
        return may_bind ? os::cpus_of_this_thread() : std::vector<int>();
    }
    std::vector<int> cpus;
    for (int place = 0; place < omp->get_num_places(); ++place) {
        const size_t before = cpus.size();
        cpus.resize(before + omp->get_place_num_procs(place));
        omp->get_place_proc_ids(place, cpus.data() + before);
    }
    return cpus;
}

// Never destroyed, as a worker may start at exit.
const std::vector<int>& cpus_of_places = *new std::vector<int>(find_bound_cpus());

}  // namespace

int most_threads() {
    if (!omp) return environments_limit;
    return omp->get_level() || !omp->get_max_active_levels() ? 1 : omp->get_thread_limit();
}

const std::vector<int>& bound_cpus() { return cpus_of_places; }

}  // namespace jitfuse::openmp
