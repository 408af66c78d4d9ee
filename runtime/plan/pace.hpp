// Finds out whether threads speed up the short steps of a plan's loops. Where cores lie far apart, handing each step's
// data from one to the other takes longer than the step. The number of threads changes no result.
#pragma once

#include <cstdint>

namespace jitfuse {

class Pace {
public:
    bool works_alone() const { return prefers_alone_ != (phase_ == Phase::trying); }
    bool is_timing() const { return phase_ != Phase::keeping; }

    // Counts one more step that threads could share, which starts this long after the one before.
    void note(int64_t nanoseconds) {
        ++steps_;
        if (phase_ == Phase::keeping) {
            if (steps_ >= kept_steps) begin(Phase::timing);
            return;
        }
        if (steps_ > warming_steps) elapsed_ += nanoseconds;
        if (phase_ == Phase::trying && elapsed_ >= to_beat_) return begin(Phase::keeping);
        if (steps_ < warming_steps + timed_steps) return;
        if (phase_ == Phase::trying) prefers_alone_ = !prefers_alone_;
        const bool are_steps_short = prefers_alone_ || elapsed_ < timed_steps * longest_step;
        to_beat_ = prefers_alone_ ? elapsed_ : elapsed_ - elapsed_ / 8;
        begin(phase_ == Phase::timing && are_steps_short ? Phase::trying : Phase::keeping);
    }

private:
    // It times the way that it prefers, then tries the other until that has lost or won, and keeps the better for long.
    enum class Phase { timing, trying, keeping };

    void begin(Phase phase) { phase_ = phase, steps_ = elapsed_ = 0; }

    static constexpr int64_t warming_steps = 12, timed_steps = 48, kept_steps = 2400, longest_step = 100'000;
    Phase phase_ = Phase::timing;
    bool prefers_alone_ = false;
    int64_t steps_ = 0, elapsed_ = 0, to_beat_ = 0;
};

}  // namespace jitfuse
