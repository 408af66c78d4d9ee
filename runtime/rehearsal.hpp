// Runs kernels in the parts that the whole team would have, but all on the calling thread, and times each part. That
// shows how work would spread over more cores than the machine has.
#pragma once

#include <tuple>
#include <vector>

#include "threads.hpp"

namespace jitfuse::rehearsal {

// One run of a kernel: its threads, the nanoseconds of all its parts, and those of the busiest thread.
using Phase = std::tuple<int, int64_t, int64_t>;

// Between these two, the kernels of the calling thread are rehearsed.
void begin();
std::vector<Phase> end();
bool is_on();

// Each part counts for the thread that would be free first.
int run(Kernel kernel, void** args, int64_t parts, int threads);

}  // namespace jitfuse::rehearsal
