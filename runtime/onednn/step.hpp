// A plan's step that runs oneDNN, as tasks that each compute a part of the result on one thread.
#pragma once

#include <deque>

#include "routine.hpp"

namespace jitfuse {

// The part of an operand that a task uses: runs of bytes, at even steps along some axes.
struct Slice {
    int64_t offset, run_bytes;
    std::vector<std::pair<int64_t, int64_t>> axes;  // the extent and the stride of each, slowest first
    bool is_copied;                                 // whether the task works on a dense copy

    int64_t bytes() const;
    template <typename Visit>
    void for_each_run(char* first, const Visit& visit, size_t axis = 0) const;
};

class Step {
public:
    using SliceSpec = std::tuple<int64_t, int64_t, std::vector<std::pair<int64_t, int64_t>>, bool>;
    using TaskSpec = std::pair<std::shared_ptr<Routine>, std::vector<SliceSpec>>;  // the result's slice comes first

    // The tasks are dealt, in order, into one share for each of `threads`.
    Step(const std::vector<TaskSpec>& tasks, int64_t threads);

    int64_t scratch_bytes() const { return shares_ * share_bytes_; }

    // A `Kernel`, for any number of parts. Its arguments are the address of a pointer to the step, the scratch, the
    // result and the operands.
    static int kernel(void** args, int64_t part, int64_t parts) noexcept;

private:
    struct Task {
        std::shared_ptr<Routine> routine;
        std::vector<Slice> slices;
        std::atomic<bool> had_other_nan{false};  // on its last run, from somewhere else than the source
    };

    void run_part(char* scratch, void* const* arrays, int64_t part, int64_t parts);
    void run_task(Task& task, char* scratch, void* const* arrays);
    void compute(Task& task, void* const* data, char* source);

    std::deque<Task> tasks_;
    int64_t shares_, share_bytes_ = 0;
    std::atomic<int> wary_runs_{0};  // how many more runs of a task look for NaN before they choose a route
};

}  // namespace jitfuse
