// Times a function's calls in which nothing compiled runs, so that a long run of them can be reported.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "entry.hpp"

namespace jitfuse {

// It lives in memory that Python has zeroed. It times one call at once, so a recursion or a second thread counts once.
class PlainTime {
public:
    // Whether this call is timed, and must be followed by `stop`.
    bool start() {
        if (is_running_) return false;
        if (to_skip_) {
            --to_skip_;
            return false;
        }
        is_running_ = true;
        plans_run_ = Entry::plans_run;
        start_ = Clock::now();
        return true;
    }

    // The seconds of this call and of those that were skipped before it, or none if it ran a plan.
    double stop() {
        const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
        const double with_skipped = seconds + skipped_ * std::min(seconds, last_seconds_);
        short_calls_ = seconds < kShortSeconds ? short_calls_ + 1 : 0;
        to_skip_ = skipped_ = short_calls_ > kCallsBeforeSkipping ? kSkippedCalls : 0;
        last_seconds_ = seconds;
        is_running_ = false;
        return plans_run_ == Entry::plans_run ? with_skipped : 0;
    }

private:
    using Clock = std::chrono::steady_clock;

    // Reading the clock twice would show in a call this short, so in a long series of them only some are timed.
    static constexpr double kShortSeconds = 20e-6;
    static constexpr size_t kCallsBeforeSkipping = 64, kSkippedCalls = 30;

    Clock::time_point start_;
    double last_seconds_;
    size_t plans_run_, short_calls_, to_skip_, skipped_;
    bool is_running_;
};

}  // namespace jitfuse
