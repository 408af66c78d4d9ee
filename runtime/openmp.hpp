// The settings of OpenMP that the workers follow, although they are no threads of OpenMP's. They come from the system's
// OpenMP library, which is loaded with the runtime if there is one, and otherwise from the environment.
#pragma once

#include <vector>

namespace jitfuse::openmp {

// The most threads that a parallel region would get if the calling thread began one. Inside a region it is one.
int most_threads();

// The CPUs of all places, or none if threads are not bound.
const std::vector<int>& bound_cpus();

}  // namespace jitfuse::openmp
