#include "step.hpp"

#include <algorithm>
#include <cstring>

#include "../threads.hpp"

namespace jitfuse {

namespace {

constexpr size_t most_arguments = 40;  // a chain has at most 32 post-ops
constexpr int wary_runs_after_nan = 1024;

int64_t in_whole_lines(int64_t bytes) { return (bytes + 63) / 64 * 64; }

}  // namespace

int64_t Slice::bytes() const {
    int64_t total = run_bytes;
    for (const auto& axis : axes) total *= axis.first;
    return total;
}

template <typename Visit>
void Slice::for_each_run(char* first, const Visit& visit, size_t axis) const {
    if (axis == axes.size()) return visit(first);
    const auto [extent, stride] = axes[axis];
    for (int64_t i = 0; i < extent; ++i) for_each_run(first + i * stride, visit, axis + 1);
}

Step::Step(const std::vector<TaskSpec>& tasks, int64_t threads) : shares_(std::min<int64_t>(threads, tasks.size())) {
    if (shares_ < 1) throw std::invalid_argument("a step needs a task and a thread");
    for (const auto& [routine, slices] : tasks) {
        if (!routine || slices.size() + 1 != routine->argument_count() || slices.size() >= most_arguments) {
            throw std::invalid_argument("a task needs a routine, and a slice for each of its arrays");
        }
        Task& task = tasks_.emplace_back();
        task.routine = routine;
        int64_t bytes = in_whole_lines(routine->scratchpad_bytes());
        for (const auto& [offset, run_bytes, axes, is_copied] : slices) {
            const Slice& slice = task.slices.emplace_back(Slice{offset, run_bytes, axes, is_copied});
            if (is_copied) bytes += in_whole_lines(slice.bytes());
        }
        share_bytes_ = std::max(share_bytes_, bytes);
    }
}

// Data that have held a NaN are likely to again, and reading the source is cheaper than running a route in vain.
void Step::compute(Task& task, void* const* data, char* source) {
    constexpr auto relaxed = std::memory_order_relaxed;
    const auto source_holds_nan = [&] {
        const Slice& slice = task.slices[1];
        bool found = false;
        slice.for_each_run(source, [&](char* run) { found = found || holds_nan(reinterpret_cast<float*>(run), slice.run_bytes / 4); });
        return found;
    };
    const int wary_runs = wary_runs_.load(relaxed);
    const bool is_foreseen = wary_runs && source_holds_nan();
    const bool has_met_nan = task.routine->run(data, is_foreseen || task.had_other_nan.load(relaxed));
    if (!wary_runs && !has_met_nan && !task.had_other_nan.load(relaxed)) return;
    task.had_other_nan.store(has_met_nan && !(wary_runs ? is_foreseen : source_holds_nan()), relaxed);
    if (has_met_nan) wary_runs_.store(wary_runs_after_nan, relaxed);
    else if (int expected = wary_runs; expected) wary_runs_.compare_exchange_strong(expected, wary_runs - 1, relaxed);
}

void Step::run_task(Task& task, char* scratch, void* const* arrays) {
    const auto start_of = [&](size_t i) { return static_cast<char*>(arrays[i]) + task.slices[i].offset; };
    void* data[most_arguments];
    for (size_t i = 0; i < task.slices.size(); ++i) {
        const Slice& slice = task.slices[i];
        data[i + 1] = slice.is_copied ? scratch : start_of(i);
        if (!slice.is_copied) continue;
        char* copy = scratch;
        if (i) slice.for_each_run(start_of(i), [&](char* run) { copy = std::copy_n(run, slice.run_bytes, copy); });
        scratch += in_whole_lines(slice.bytes());
    }
    data[0] = scratch;
    compute(task, data, start_of(1));
    if (const Slice& result = task.slices[0]; result.is_copied) {
        const char* copy = static_cast<char*>(data[1]);
        result.for_each_run(start_of(0), [&](char* run) {
            std::memcpy(run, copy, result.run_bytes);
            copy += result.run_bytes;
        });
    }
}

void Step::run_part(char* scratch, void* const* arrays, int64_t part, int64_t parts) {
    const auto first_share = [&](int64_t k) { return (k * shares_ + parts - 1) / parts; };
    const auto first_task = [&](int64_t k) { return first_share(k) * static_cast<int64_t>(tasks_.size()) / shares_; };
    const OneThread alone;
    for (int64_t task = first_task(part), end = first_task(part + 1); task < end; ++task) {
        run_task(tasks_[task], scratch + first_share(part) * share_bytes_, arrays);
    }
}

int Step::kernel(void** args, int64_t part, int64_t parts) noexcept {
    try {
        (*static_cast<Step* const*>(args[0]))->run_part(static_cast<char*>(args[1]), args + 2, part, parts);
        return 0;
    } catch (const std::bad_alloc&) {
        return out_of_memory;
    } catch (const dnnl::error& error) {
        return error.status == dnnl_out_of_memory ? out_of_memory : library_error;
    } catch (...) {
        return library_error;
    }
}

}  // namespace jitfuse
