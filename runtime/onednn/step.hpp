// A plan's step that runs a primitive, and runs again by the exact route if that may have lost a NaN.
#pragma once

#include "exact.hpp"
#include "primitive.hpp"

namespace jitfuse {

class Step {
public:
    // `bare` is `fast` without its post-ops. It is needed if they can lose a NaN, or if there is a border.
    Step(std::shared_ptr<Primitive> fast, std::shared_ptr<Primitive> bare, bool loses_nan,
         std::optional<Epilogue> epilogue, std::optional<Border> border);

    // A `Kernel`. Its arguments are the address of a pointer to the step, those of `fast`, and the border's taps.
    static int kernel(void** args, int64_t part, int64_t parts) noexcept;

    // Whether this processor tells us that a post-op met a NaN.
    static const bool sees_nan;
    static inline std::atomic<uint64_t> reruns{0};

private:
    int status_of_run(void* const* data) const noexcept;
    void run(void* const* data) const;
    bool run_fast(void* const* data) const;

    std::shared_ptr<Primitive> fast_, bare_;
    bool loses_nan_;
    mutable std::atomic<bool> has_seen_flag_{false};
    std::optional<Epilogue> epilogue_;
    std::optional<Border> border_;
};

}  // namespace jitfuse
