// Building a plan. run.cpp runs it.
#include "plan.hpp"

#include <algorithm>
#include <numeric>

namespace jitfuse {

Plan::Plan(size_t inputs, const std::vector<py::tuple>& results, std::vector<py::object> constants, size_t arena_bytes,
           bool releases_gil)
    : input_count_(inputs), buffer_count_(inputs + results.size() + constants.size() + 1),
      results_(results.begin(), results.end()), constants_(std::move(constants)), arena_bytes_(arena_bytes),
      releases_gil_(releases_gil) {}

template <typename Kind>
size_t Plan::add(Kind step) {
    steps_.emplace_back(std::move(step));
    return steps_.size() - 1;
}

Plan::Windows Plan::parsed(const std::vector<Window>& windows) {
    Windows result;
    for (const auto& [place, layout] : windows) result.emplace_back(place, Layout(layout));
    return result;
}

void Plan::add_kernel(uintptr_t address, std::vector<Place> args, bool threaded, py::object owner, int64_t pieces, int64_t tasks) {
    most_args_ = std::max(most_args_, args.size());
    add(KernelStep{reinterpret_cast<Kernel>(address), std::move(args), threaded, pieces, tasks, std::move(owner)});
}

void Plan::add_check(const Window& items, int64_t low, int64_t high, py::object error, py::str message,
                     std::vector<Place> sizes) {
    const Layout layout(items.second);
    has_late_guards_ |= error.is_none();
    const bool is_wide = PyDataType_ELSIZE(layout.descr()) == 8, is_single = layout.shape.empty();
    const int64_t count = is_single ? 1 : layout.shape[0], step = is_single ? 0 : layout.strides[0];
    add(CheckStep{items.first, is_wide, count, step, low, high, std::move(error), std::move(message), std::move(sizes)});
}

void Plan::add_host(py::object call, const std::vector<Window>& operands, const std::vector<Window>& results,
                    std::vector<Place> sizes, bool unboxes, bool fills) {
    add(HostStep{std::move(call), parsed(operands), parsed(results), std::move(sizes), unboxes, fills});
    has_host_steps_ = true;
}

void Plan::add_exit(Place condition, size_t number, bool is_poll, const std::vector<Window>& values, std::vector<Place> sizes) {
    add(ExitStep{condition, number, is_poll, parsed(values), std::move(sizes), {}});
}

void Plan::add_cut(size_t result, const py::tuple& layout, std::vector<Place> sizes) {
    add(CutStep{result, Layout(layout), std::move(sizes)});
}

size_t Plan::begin_repeat(Place count, Place counter, std::optional<Place> test) { return add(RepeatStep{{}, count, counter, test}); }

size_t Plan::begin_branch(Place condition) { return add(BranchStep{{}, condition}); }

size_t Plan::begin_nest(uintptr_t address, std::vector<Place> args, py::object owner, int64_t pieces, std::vector<Place> generators) {
    KernelStep kernel{reinterpret_cast<Kernel>(address), std::move(args), pieces > 0, pieces, 0, std::move(owner)};
    return add(NestStep{{}, std::move(kernel), std::move(generators), {}});
}

void Plan::end_nest(size_t nest, std::vector<size_t> ends) {
    std::get<NestStep>(steps_.at(nest)).ends = std::move(ends);
    end_region(nest, {});
}

void Plan::end_region(size_t region, Cycles cycles) {
    const auto close = [&](auto& step) {
        if constexpr (std::is_base_of_v<Region, std::decay_t<decltype(step)>>) {
            step.end = steps_.size();
            step.cycles = std::move(cycles);
        } else {
            throw py::value_error("that step does not begin a region");
        }
    };
    std::visit(close, steps_.at(region));
}

std::vector<uint32_t> Plan::add_swappable(std::vector<Place> homes) {
    const auto first = static_cast<uint32_t>(buffer_count_);
    std::vector<uint32_t> numbers(homes.size());
    std::iota(numbers.begin(), numbers.end(), first);
    buffer_count_ += homes.size();
    add(SwappableStep{first, std::move(homes)});
    return numbers;
}

void Plan::add_homecoming(uint32_t first, std::vector<Place> homes, size_t live, Place bytes) {
    add(HomecomingStep{{first, std::move(homes)}, live, bytes});
}

void Plan::set_device(uintptr_t address, py::object owner) {
    device_ = reinterpret_cast<Device*>(address);
    device_owner_ = std::move(owner);
}

void Plan::add_uses(const Uses& uses, bool on_device) { add(UsesStep{uses, on_device}); }

void Plan::add_device_step(uintptr_t address, std::vector<Place> args, py::object owner) {
    add(DeviceStep{reinterpret_cast<const void*>(address), std::move(args), std::move(owner)});
}

void Plan::set_exit_uses(const Uses& uses) {
    std::get<ExitStep>(steps_.back()).uses = {uses, false};
}

void Plan::set_timing(bool on) {
    timing_ = on;
    if (!on) return;
    seconds_.assign(steps_.size() + 1, 0);
    timed_runs_ = 0;
}

}  // namespace jitfuse
