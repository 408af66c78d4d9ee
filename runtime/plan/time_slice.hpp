#pragma once

#include <algorithm>
#include <cstdint>

#include "../os/os.hpp"

namespace jitfuse {

// Says when Python is next due to run. Taking the GIL may mean a wait of some milliseconds, so that is done only now
// and then. The clock is a coarse one, which is cheap enough to read in every turn.
class TimeSlice {
public:
    bool is_up() {
        const int64_t time = now();
        if (!end_) end_ = time + shortest;
        return time >= end_;
    }

    void end_now() { end_ = 1; }

    // Begins another, so that what was done since `start` takes a small share of the time.
    void renew(int64_t start) {
        const int64_t time = now();
        end_ = time + std::clamp(20 * (time - start), shortest, longest);
    }

    static int64_t now() { return os::coarse_now_ns(); }

private:
    static constexpr int64_t shortest = 100'000'000, longest = 2'000'000'000;
    int64_t end_ = 0;
};

}  // namespace jitfuse
