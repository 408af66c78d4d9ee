// The steps at which a call looks for signals, checks its guards again, or leaves the plan.
#include "call.hpp"

namespace jitfuse {

void Plan::Call::operator()(const ExitStep& step) {
    if (!*address(step.condition)) return;
    const Exit* const exit = step.number < exits_.by_number.size() ? &exits_.by_number[step.number] : nullptr;
    if (step.is_poll) {
        if (!exit) return look_for_signals();
        if (!outcome_.cause && !poll_slice_.is_up()) return;
        const int64_t start = TimeSlice::now();
        if (device_) (*this)(step.uses);
        pause();
        if (with_values(step, *exit, [&](Slots& slots) { return exit->poll(slots, outcome_.cause); })) {
            poll_slice_.renew(start);
            look_slice_ = poll_slice_;
            deferred_looks_ = 0;
            return;
        }
    }
    if (device_) {
        (*this)(step.uses);
        (*this)(HandOverStep{});
    }
    enter_python();
    outcome_.has_left = true;
    if (exit) outcome_.continuation = with_values(step, *exit, [&](Slots& slots) { return exit->take(slots, outcome_.cause); });
    end();
}

// Enters Python. A thread that waits for one of the generators needs a moment to wake up and take its lock.
void Plan::Call::pause() {
    const bool has_locks = holds_locks();
    enter_python();
    if (!has_locks) return;
    release_gil();
    std::this_thread::sleep_for(std::chrono::microseconds(500));
    take_gil();
}

// If signals wait for a poll and none comes, as in a turn that never ends, the second that raises ends the plan.
void Plan::Call::look_for_signals() {
    if (!look_slice_.is_up()) return;
    const bool listens = !exits_.defers_signals || ++deferred_looks_ > most_deferred_looks;
    if (listens || holds_locks()) pause();
    look_slice_.renew(TimeSlice::now());
    if (!listens || !slots_.while_python_runs(PyErr_CheckSignals)) return;
    if (!exits_.defers_signals || outcome_.cause) throw py::error_already_set();
    hold(py::error_already_set(), outcome_.cause);
}

}  // namespace jitfuse
