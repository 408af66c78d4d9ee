// What one task computes: a primitive with its post-ops, or the exact route if that may lose a NaN.
#pragma once

#include "exact.hpp"
#include "primitive.hpp"

namespace jitfuse {

class Routine {
public:
    // `bare` is `fast` without its post-ops. It and the epilogue are needed if they can lose a NaN, or with a border.
    Routine(std::shared_ptr<Primitive> fast, std::shared_ptr<Primitive> bare, std::optional<Epilogue> epilogue,
            std::optional<Border> border);

    size_t scratchpad_bytes() const;
    size_t argument_count() const { return fast_.primitive().argument_count() + border_.has_value(); }

    // Takes the arguments of `fast`, and then the border's taps. True if a post-op met a NaN that it would have lost.
    // `expects_nan` says which route to try first. The data alone decide which one's result is kept.
    bool run(void* const* data, bool expects_nan);

    // Whether this processor tells us that a post-op met a NaN.
    static const bool sees_nan;
    // How often a route was run in vain.
    static inline std::atomic<uint64_t> reruns{0};

private:
    bool run_fast(void* const* data);
    bool run_exact(void* const* data, const float* taps = nullptr);

    Runner fast_;
    std::optional<Runner> bare_;
    std::optional<Epilogue> epilogue_;
    std::optional<Border> border_;
    bool loses_nan_;
};

}  // namespace jitfuse
