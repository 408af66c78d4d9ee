// A list of steps over numbered buffers: the inputs, then the results, then the constants, then one arena, and then
// those that trade places in a repeat. A late size in a result's layout is the input of that number.
#pragma once

#include <variant>

#include "script.hpp"
#include "threads.hpp"

namespace jitfuse {

class Plan {
public:
    using Place = std::pair<uint32_t, int64_t>;  // a buffer, and an offset in bytes
    using Window = std::pair<Place, py::tuple>;  // and the layout of an array there

    Plan(size_t inputs, const std::vector<py::tuple>& results, std::vector<py::object> constants, size_t arena_bytes,
         bool releases_gil);

    // `owner` keeps the machine code alive.
    void add_kernel(uintptr_t address, std::vector<Place> args, bool threaded, py::object owner);
    // Tests each item of a vector of 4-byte or 8-byte integers. The message takes the item, and the int64 `sizes`.
    // If the error is None, the check is a late guard, and a call that fails it is a miss.
    void add_check(const Window& items, int64_t low, int64_t high, py::object error, py::str message,
                   std::vector<Place> sizes);
    // `call(*operands)` gives a tuple of the results, or a lone one. If it `fills`, it takes them as more arguments.
    // If it `unboxes`, an operand with no axes arrives as its item. Late sizes in the layouts are among `sizes`.
    void add_host(py::object call, const std::vector<Window>& operands, const std::vector<Window>& results,
                  std::vector<Place> sizes, bool unboxes, bool fills);
    // A call that fails tells how many of these it has passed.
    void add_mark() { steps_.emplace_back(MarkStep{}); }

    // A repeat owns the steps that are added before it ends, and runs them with an int64 counter in
    // `range(0, count, stride)`. It looks out for Ctrl-C once in `turns_a_look` turns.
    size_t begin_repeat(Place count, Place counter, int64_t stride, int64_t turns_a_look);
    // After each turn, each of these buffers takes the place of the next, and the last that of the first. Gives the
    // numbers by which the repeat's steps know them. When the repeat ends, their contents go back to these places.
    std::vector<uint32_t> add_cycle(size_t repeat, const std::vector<Place>& homes, Place bytes);
    void end_repeat(size_t repeat);

    // Reads the inputs from the given slots, and appends the results. Many threads may be in here at once.
    // False if a late guard fails.
    bool run(Slots& slots, const std::vector<uint32_t>& inputs, size_t& marks);

    bool has_late_guards() const { return has_late_guards_; }

    size_t result_count() const { return results_.size(); }
    size_t step_count() const { return steps_.size(); }
    size_t input_count() const { return input_count_; }

    // While timing is on, each step's seconds are added up, a repeat's with those of its steps.
    // Setting it starts again from zero.
    void set_timing(bool on);
    size_t timed_runs() const { return timed_runs_; }
    const std::vector<double>& seconds() const { return seconds_; }

private:
    struct KernelStep {
        Kernel kernel;
        std::vector<Place> args;
        bool threaded;
        py::object owner;
    };
    struct CheckStep {
        Place first;
        bool is_wide;
        int64_t count, step, low, high;
        py::object error;
        py::str message;
        std::vector<Place> sizes;
    };
    struct HostStep {
        py::object call;
        std::vector<std::pair<Place, Layout>> operands, results;
        std::vector<Place> sizes;
        bool unboxes, fills;
    };
    struct MarkStep {};
    struct Cycle {
        uint32_t first;  // of its buffers
        std::vector<Place> homes;
        Place bytes;
    };
    struct RepeatStep {
        Place count, counter;
        int64_t stride, turns_a_look;
        std::vector<Cycle> cycles;
        size_t end;  // of its steps
    };
    class Call;

    size_t input_count_, buffer_count_;
    std::vector<Layout> results_;
    std::vector<py::object> constants_;
    size_t arena_bytes_, most_args_ = 0, timed_runs_ = 0;
    bool releases_gil_, has_host_steps_ = false, has_late_guards_ = false, timing_ = false;
    std::vector<std::variant<KernelStep, CheckStep, HostStep, MarkStep, RepeatStep>> steps_;
    std::vector<double> seconds_;
};

}  // namespace jitfuse
