// The slow, exact route of a step that met a NaN or an infinity: plain loops over the bare product.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace jitfuse {

using Steps = std::vector<int64_t>;  // how far an operand moves along each axis of the result, as that lies in memory

// The post-ops, with NumPy's treatment of NaN.
class Epilogue {
public:
    using Spec = std::tuple<std::string, float, float, Steps>;  // name, alpha, beta; no steps if it is unary
    Epilogue(Steps shape, const std::vector<Spec>& post_ops);
    void apply(float* result, void* const* operands) const;  // on the caller's team

    using RowFunction = void (*)(float* row, int64_t length, const float* other, int64_t step, float a, float b);

private:
    struct Stage {
        RowFunction function;
        float alpha, beta;
        Steps steps;
    };
    Steps shape_;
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
