// A list of steps over numbered buffers: the inputs, then the results, then the constants, then one arena, and then
// those that trade places in regions. A late size in a result's layout is the input of that number.
#pragma once

#include <variant>

#include "../threads.hpp"
#include "device.hpp"
#include "exits.hpp"
#include "pace.hpp"

namespace jitfuse {

class Plan {
public:
    using Place = std::pair<uint32_t, int64_t>;  // a buffer, and an offset in bytes
    using Window = std::pair<Place, py::tuple>;  // and the layout of an array there
    // The start of some memory, its most bytes, the number of a `Use`, and where to read its bytes if they vary.
    using Uses = std::vector<std::tuple<Place, size_t, int, std::optional<Place>>>;
    using Cycles = std::vector<std::vector<uint32_t>>;

    Plan(size_t inputs, const std::vector<py::tuple>& results, std::vector<py::object> constants, size_t arena_bytes,
         bool releases_gil);

    // `owner` keeps the machine code alive. If there are `pieces`, the threads claim that many parts of the kernel one
    // by one, and signals are heard in between. Otherwise `tasks` is as for `run_in_tasks`.
    void add_kernel(uintptr_t address, std::vector<Place> args, bool threaded, py::object owner, int64_t pieces, int64_t tasks);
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
    // If the bool at `condition` holds, the exit of this number gets the values. A poll also waits for its time.
    void add_exit(Place condition, size_t number, bool is_poll, const std::vector<Window>& values, std::vector<Place> sizes);
    // Gives a result, which has room for more, its final dense layout. No later step may use that result.
    void add_cut(size_t result, const py::tuple& layout, std::vector<Place> sizes);

    // Each of these begins a region, which owns the steps that are added until it ends.
    // A repeat runs them with an int64 counter in `range(count)`, and stops early after a turn that leaves `test` false.
    size_t begin_repeat(Place count, Place counter, std::optional<Place> test);
    // A branch runs them once if the bool at `condition` holds.
    size_t begin_branch(Place condition);
    // A nest is a kernel that runs them on demand, through one more argument: see `Callback`. It is threaded if it has
    // `pieces`, and then only looks for signals. It runs with the locks of the random generators at `generators`.
    size_t begin_nest(uintptr_t address, std::vector<Place> args, py::object owner, int64_t pieces, std::vector<Place> generators);
    // The k-th step that the nest asks for is all that was added before the plan had `ends[k - 1]` steps.
    void end_nest(size_t nest, std::vector<size_t> ends);
    // After each turn of a repeat or a branch, each buffer of a cycle takes the place of the next, and the last that of
    // the first.
    void end_region(size_t region, Cycles cycles);

    // Makes a buffer that can trade places for each of these homes, which are of one size, and gives their numbers.
    std::vector<uint32_t> add_swappable(std::vector<Place> homes);
    // Moves the contents of the first `live` of the buffers that were made together with `first` back to their homes.
    void add_homecoming(uint32_t first, std::vector<Place> homes, size_t live, Place bytes);

    // Gives the plan a `Device`, which `owner` keeps alive. Each later step is then preceded by its uses.
    void set_device(uintptr_t address, py::object owner);
    void add_uses(const Uses& uses, bool on_device);
    void add_device_step(uintptr_t address, std::vector<Place> args, py::object owner);
    // Stores the address that some memory has on the device, as an int64 for a host step that launches kernels itself.
    void add_exposure(Place memory, Place address) { steps_.emplace_back(ExposureStep{memory, address}); }
    // The next step lets Python see the caller's arrays.
    void add_hand_over() { steps_.emplace_back(HandOverStep{}); }
    // The last exit reads this memory, but only if it is taken.
    void set_exit_uses(const Uses& uses);

    // Reads the inputs from the given slots, and appends the results. Many threads may be in here at once.
    void run(Slots& slots, const std::vector<uint32_t>& inputs, const Exits& exits, Outcome& outcome);

    bool has_late_guards() const { return has_late_guards_; }

    size_t result_count() const { return results_.size(); }
    size_t step_count() const { return steps_.size(); }
    size_t input_count() const { return input_count_; }

    // While timing is on, each step's seconds are added up, a region's with those of its steps.
    // One more item follows them, for the end of the call, where a device's results are fetched.
    // Setting it starts again from zero.
    void set_timing(bool on);
    size_t timed_runs() const { return timed_runs_; }
    const std::vector<double>& seconds() const { return seconds_; }

private:
    using Windows = std::vector<std::pair<Place, Layout>>;

    struct KernelStep {
        Kernel kernel;
        std::vector<Place> args;
        bool threaded;
        int64_t pieces, tasks;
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
        Windows operands, results;
        std::vector<Place> sizes;
        bool unboxes, fills;
    };
    struct MarkStep {};
    struct HandOverStep {};
    struct UsesStep {
        Uses uses;
        bool on_device;
    };
    struct DeviceStep {
        const void* step;
        std::vector<Place> args;
        py::object owner;
    };
    struct ExposureStep {
        Place memory, address;
    };
    struct ExitStep {
        Place condition;
        size_t number;
        bool is_poll;
        Windows values;
        std::vector<Place> sizes;
        UsesStep uses;
    };
    struct CutStep {
        size_t result;
        Layout layout;
        std::vector<Place> sizes;
    };
    struct Region {
        size_t end = 0;  // of its steps
        Cycles cycles;
    };
    struct RepeatStep : Region {
        Place count, counter;
        std::optional<Place> test;
    };
    struct BranchStep : Region {
        Place condition;
    };
    struct NestStep : Region {
        KernelStep kernel;
        std::vector<Place> generators;
        std::vector<size_t> ends;
    };
    struct SwappableStep {
        uint32_t first;
        std::vector<Place> homes;
    };
    struct HomecomingStep : SwappableStep {
        size_t live;
        Place bytes;
    };
    using Step = std::variant<KernelStep, CheckStep, HostStep, MarkStep, ExitStep, CutStep, RepeatStep, BranchStep, NestStep,
                              SwappableStep, HomecomingStep, HandOverStep, UsesStep, DeviceStep, ExposureStep>;
    class Call;

    static Windows parsed(const std::vector<Window>& windows);
    template <typename Kind>
    size_t add(Kind step);

    size_t input_count_, buffer_count_;
    std::vector<Layout> results_;
    std::vector<py::object> constants_;
    size_t arena_bytes_, most_args_ = 0, timed_runs_ = 0;
    bool releases_gil_, has_host_steps_ = false, has_late_guards_ = false, timing_ = false;
    Device* device_ = nullptr;
    py::object device_owner_;
    std::vector<Step> steps_;
    std::vector<double> seconds_;
    mutable Pace pace_;  // as the last call left it. The GIL guards it
};

}  // namespace jitfuse
