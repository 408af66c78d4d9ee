// Running a plan: its steps in order, and those that check, repeat or choose.
#include "../sharing.hpp"
#include "call.hpp"

namespace jitfuse {

void Plan::Call::operator()(const CheckStep& step) {
    const char* item = address(step.first);
    for (int64_t left = step.count; left; --left, item += step.step) {
        const int64_t value = step.is_wide ? load<int64_t>(item) : load<int32_t>(item);
        if (step.low <= value && value <= step.high) continue;
        if ((outcome_.has_missed = step.error.is_none())) return end();
        take_gil();
        py::list sizes;
        for (Place size : step.sizes) sizes.append(integer(size));
        PyErr_SetObject(step.error.ptr(), step.message.attr("format")(value, *sizes).ptr());
        throw py::error_already_set();
    }
}

void Plan::Call::operator()(const RepeatStep& repeat) {
    const size_t first = next_;
    const int64_t count = integer(repeat.count);
    next_ = repeat.end;
    ++open_loops_;
    for (int64_t turn = 0; turn < count; ++turn) {
        integer(repeat.counter) = turn;
        next_ = first;
        if (!run_turn(repeat) || (repeat.test && !holds(*repeat.test))) break;
        if (device_) device_->end_turn();
        if (turn % 4 == 0) look_for_signals();
    }
    --open_loops_;
}

void Plan::Call::operator()(const BranchStep& branch) {
    if (holds(branch.condition)) run_turn(branch);
    else next_ = branch.end;
}

// False if the plan has ended.
bool Plan::Call::run_turn(const Region& region) {
    while (next_ < region.end) step();
    if (has_ended()) return false;
    for (const std::vector<uint32_t>& cycle : region.cycles) {
        for (size_t i = 1; i < cycle.size(); ++i) std::swap(buffers_[cycle[0]], buffers_[cycle[i]]);
    }
    return true;
}

// Reads the bool on which a region depends.
bool Plan::Call::holds(Place place) {
    if (tracks_sides()) {
        device_->step = next_ - 1;
        device_->use(spot(place), 1, Use::read, false);
    }
    return *address(place);
}

void Plan::Call::operator()(const SwappableStep& step) {
    Buffer* buffer = &buffers_[step.first];
    for (Place home : step.homes) *buffer++ = {address(home), buffers_[home.first].owner, buffers_[home.first].origin};
}

void Plan::Call::operator()(const HomecomingStep& step) {
    Buffer *const first = &buffers_[step.first], *const dead = first + step.live, *const last = first + step.homes.size();
    for (Buffer* buffer = first; buffer != dead; ++buffer) {
        char* const home = address(step.homes[buffer - first]);
        if (buffer->data == home) continue;
        Buffer* const guest = std::find_if(buffer, last, [&](const Buffer& other) { return other.data == home; });
        const auto move = [&](int64_t begin, int64_t end) {
            if (guest < dead) std::swap_ranges(home + begin, home + end, buffer->data + begin);
            else std::copy(buffer->data + begin, buffer->data + end, home + begin);
        };
        if (tracks_sides()) device_->move({guest->origin, home}, {buffer->origin, buffer->data}, integer(step.bytes), guest < dead);
        else share(integer(step.bytes), 0.02, move, 64);
        std::swap(*buffer, *guest);
    }
}

void Plan::run(Slots& slots, const std::vector<uint32_t>& inputs, const Exits& exits, Outcome& outcome) {
    using Clock = std::chrono::steady_clock;
    Call call(*this, slots, inputs, exits, outcome);
    try {
        if (!timing_) {
            while (call.position() < steps_.size()) call.step();
            return call.finish(false);
        }
        std::vector<double> seconds(steps_.size() + 1);
        Clock::time_point start = Clock::now();
        while (call.position() < steps_.size()) {
            double& spent = seconds[call.position()];
            call.step();
            call.wait_for_device();
            const Clock::time_point end = Clock::now();
            spent = std::chrono::duration<double>(end - start).count();
            start = end;
        }
        call.finish(false);
        if (outcome.has_missed) return;
        seconds.back() = std::chrono::duration<double>(Clock::now() - start).count();
        ++timed_runs_;
        for (size_t i = 0; i < seconds_.size(); ++i) seconds_[i] += seconds[i];
    } catch (const std::exception&) {  // and not the unwinding of a daemon thread, which has no GIL
        call.enter_python();
        call.finish(true);
        throw;
    }
}

}  // namespace jitfuse
