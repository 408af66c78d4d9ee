// The exact route of a task that met a NaN or an infinity: plain loops over the bare product.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace jitfuse {

using Steps = std::vector<int64_t>;  // how far an operand moves along each axis of the result, as that lies in memory

bool holds_nan(const float* items, int64_t count);

// The post-ops, with NumPy's treatment of NaN.
class Epilogue {
public:
    // The name, alpha, beta, the operand's steps unless it is unary, and whether oneDNN's own would lose a NaN.
    using Spec = std::tuple<std::string, float, float, Steps, bool>;
    Epilogue(const Steps& shape, const std::vector<Spec>& post_ops);

    bool loses_nan() const;
    // True if a NaN came to a post-op that would have lost it.
    bool apply(float* result, void* const* operands) const;

    using RowFunction = void (*)(float* row, int64_t length, const float* other, int64_t step, float a, float b);

private:
    struct Stage {
        RowFunction function;
        float alpha, beta;
        bool is_binary, loses_nan;
        Steps shape, steps;  // in as few axes as the operand allows

        float* apply(float* result, const float* other, size_t axis = 0) const;  // gives the end of what it has done
    };
    int64_t items_;
    std::vector<Stage> stages_;
};

// oneDNN skips a convolution's padding, but zero times a weight that is not finite is NaN.
// The operand `taps[tap, channel]` is NaN where such a weight is.
class Border {
public:
    // For each spatial axis: the result's axis, the source's extent, taps, stride, dilation and padding before.
    using Axis = std::array<int64_t, 6>;
    Border(Steps shape, Steps channel_steps, int64_t channels, std::vector<Axis> axes);
    bool matters(const float* taps) const;
    void apply(float* result, const float* taps) const;

private:
    bool is_outside(int64_t item, int64_t tap) const;

    Steps shape_, channel_steps_;
    int64_t channels_, tap_count_ = 1;
    std::vector<Axis> axes_;
};

}  // namespace jitfuse
