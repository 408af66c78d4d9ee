#include "routine.hpp"

#include <algorithm>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace jitfuse {

namespace {

// On x86, the instructions for max and min set the invalid flag on any NaN. Reads and clears this thread's.
bool take_invalid_flag() {
#ifdef __x86_64__
    const unsigned status = _mm_getcsr();
    if (!(status & _MM_EXCEPT_INVALID)) return false;
    _mm_setcsr(status & ~_MM_EXCEPT_INVALID);
#endif
    return true;
}

}  // namespace

#ifdef __x86_64__
const bool Routine::sees_nan = true;
#else
const bool Routine::sees_nan = false;
#endif

Routine::Routine(std::shared_ptr<Primitive> fast, std::shared_ptr<Primitive> bare, std::optional<Epilogue> epilogue,
                 std::optional<Border> border)
    : fast_(fast), epilogue_(std::move(epilogue)), border_(std::move(border)), loses_nan_(epilogue_ && epilogue_->loses_nan()) {
    if (!fast || ((loses_nan_ || border_) && !(bare && epilogue_))) throw std::invalid_argument("no exact route");
    if (bare) bare_.emplace(std::move(bare));
}

size_t Routine::scratchpad_bytes() const {
    return std::max(fast_.primitive().scratchpad_bytes(), bare_ ? bare_->primitive().scratchpad_bytes() : 0);
}

// False if the result may have lost a NaN.
bool Routine::run_fast(void* const* data) {
    if (loses_nan_) take_invalid_flag();
    fast_.run(data);
    return !(loses_nan_ && take_invalid_flag());
}

// True if it has met a NaN, and so `run_fast` would have failed.
bool Routine::run_exact(void* const* data, const float* taps) {
    bare_->run(data);
    float* const result = static_cast<float*>(data[1]);
    if (taps) border_->apply(result, taps);
    return epilogue_->apply(result, data + bare_->primitive().argument_count());
}

bool Routine::run(void* const* data, bool expects_nan) {
    if (border_) {
        const float* const taps = static_cast<const float*>(data[fast_.primitive().argument_count()]);
        if (border_->matters(taps)) return run_exact(data, taps);
    }
    if (expects_nan && loses_nan_) {
        if (run_exact(data)) return true;
        ++reruns;  // the two routes may round differently
    }
    if (run_fast(data)) return false;
    ++reruns;
    return run_exact(data);
}

}  // namespace jitfuse
