// Sharing a loop of the runtime's own code among the threads.
#pragma once

#include <algorithm>
#include <new>

#include "threads.hpp"

namespace jitfuse {

constexpr double shortest_part_ns = 4000;

// Into how many parts, with a thread for each, work that takes about this long is cut.
inline int parts_for(double time_ns) {
    return time_ns < 2 * shortest_part_ns ? 1 : static_cast<int>(std::min<double>(team_size(), time_ns / shortest_part_ns));
}

// Where a part begins, if `count` items are cut at multiples of `unit`.
inline int64_t start_of(int64_t part, int64_t parts, int64_t count, int64_t unit = 1) {
    return parts == 1 ? part * count : std::min(count, (count + unit - 1) / unit * part / parts * unit);
}

// Calls `work(part, parts)` for each of at most `tasks` parts. The work may throw `std::bad_alloc`, and nothing else.
template <typename Work>
void in_tasks(int64_t tasks, Work work) {
    const Kernel kernel = [](void** args, int64_t part, int64_t parts) {
        try {
            return (*static_cast<Work*>(*args))(part, parts), 0;
        } catch (const std::bad_alloc&) {
            return int{out_of_memory};
        }
    };
    void* argument = &work;
    if (run_in_tasks(kernel, &argument, tasks)) throw std::bad_alloc();
}

// Calls `work(part, begin, end)` for each of just so many parts of `count` items.
template <typename Work>
void in_parts(int parts, int64_t count, int64_t unit, const Work& work) {
    if (parts == 1) return work(0, 0, count);
    in_tasks(parts, [&](int64_t thread, int64_t threads) {
        for (int64_t part = thread; part < parts; part += threads) {
            work(part, start_of(part, parts, count, unit), start_of(part + 1, parts, count, unit));
        }
    });
}

// Calls `work(begin, end)` on stretches of `count` items, each of which takes about `item_ns`. A stretch goes to the thread
// that has the same items in a generated kernel.
template <typename Work>
void share(int64_t count, double item_ns, const Work& work, int64_t unit = 1) {
    if (count <= unit || count * item_ns < 2 * shortest_part_ns) return count > 0 ? work(0, count) : void();
    in_tasks(std::min<double>((count + unit - 1) / unit, count * item_ns / shortest_part_ns), [&](int64_t part, int64_t parts) {
        work(start_of(part, parts, count, unit), start_of(part + 1, parts, count, unit));
    });
}

}  // namespace jitfuse
