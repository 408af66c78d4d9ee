#include "exact.hpp"

#include <cmath>
#include <functional>
#include <numeric>
#include <unordered_map>

namespace jitfuse {

namespace {

int64_t product(Steps::const_iterator first, Steps::const_iterator last) {
    return std::accumulate(first, last, int64_t{1}, std::multiplies<>());
}

// Where an operand is read for the result's item at this position in memory.
int64_t offset_at(int64_t item, const Steps& shape, const Steps& steps) {
    int64_t offset = 0;
    for (size_t axis = shape.size(); axis--; item /= shape[axis]) offset += item % shape[axis] * steps[axis];
    return offset;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

#define JITFUSE_ROW(name, expression)                                                                           \
    {name, [](float* row, int64_t length, const float* other, int64_t step, [[maybe_unused]] float a,           \
              [[maybe_unused]] float b) {                                                                       \
         for (int64_t i = 0; i < length; ++i) {                                                                 \
             [[maybe_unused]] const float x = row[i], y = other[i * step];                                      \
             row[i] = static_cast<float>(expression);                                                           \
         }                                                                                                      \
     }}

Epilogue::RowFunction function_named(const std::string& name) {
    static const std::unordered_map<std::string, Epilogue::RowFunction> functions = {
        JITFUSE_ROW("add", x + y),
        JITFUSE_ROW("subtract", x - y),
        JITFUSE_ROW("multiply", x * y),
        JITFUSE_ROW("divide", x / y),
        JITFUSE_ROW("maximum", x > y || x != x ? x : y),
        JITFUSE_ROW("minimum", x < y || x != x ? x : y),
        JITFUSE_ROW("linear", a * x + b),
        JITFUSE_ROW("relu", x <= 0 ? 0 : x),
        JITFUSE_ROW("positive_part", x > 0 ? x : 0),
        JITFUSE_ROW("leaky_relu", x > 0 ? x : a * x),
        JITFUSE_ROW("clip", x <= a ? a : x >= b ? b : x),
        JITFUSE_ROW("absolute", std::fabs(x)),
        JITFUSE_ROW("square", x * x),
        JITFUSE_ROW("tanh", std::tanh(double{x})),
        JITFUSE_ROW("sigmoid", sigmoid(x)),
        JITFUSE_ROW("swish", x * sigmoid(double{a} * x)),
        JITFUSE_ROW("gelu_tanh", 0.5 * x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))),
        JITFUSE_ROW("gelu_erf", 0.5 * x * (1 + std::erf(x * 0.7071067811865476))),
    };
    return functions.at(name);
}

}  // namespace

Epilogue::Epilogue(Steps shape, const std::vector<Spec>& post_ops) : shape_(std::move(shape)) {
    for (const auto& [name, alpha, beta, steps] : post_ops) {
        stages_.push_back({function_named(name), alpha, beta, steps});
    }
}

void Epilogue::apply(float* result, void* const* operands) const {
    const int64_t length = shape_.back(), items = product(shape_.begin(), shape_.end());
#pragma omp parallel for
    for (int64_t item = 0; item < items; item += length) {
        void* const* operand = operands;
        for (const auto& [function, alpha, beta, steps] : stages_) {
            if (steps.empty()) {
                function(result + item, length, &alpha, 0, alpha, beta);
            } else {
                const float* other = static_cast<const float*>(*operand++) + offset_at(item, shape_, steps);
                function(result + item, length, other, steps.back(), alpha, beta);
            }
        }
    }
}

Border::Border(Steps shape, Steps channel_steps, int64_t channels, std::vector<Axis> axes)
    : shape_(std::move(shape)), channel_steps_(std::move(channel_steps)), channels_(channels), axes_(std::move(axes)) {
    for (const Axis& axis : axes_) tap_count_ *= axis[2];
}

bool Border::matters(const float* taps) const {
    int found = 0;
    for (int64_t i = 0; i < tap_count_ * channels_; ++i) found |= taps[i] != taps[i];
    return found;
}

bool Border::is_outside(int64_t item, int64_t tap) const {
    for (size_t number = axes_.size(); number--;) {
        const auto [axis, extent, taps, stride, dilation, before] = axes_[number];
        const int64_t position = item / product(shape_.begin() + axis + 1, shape_.end()) % shape_[axis];
        const int64_t read = position * stride + tap % taps * dilation - before;
        if (read < 0 || read >= extent) return true;
        tap /= taps;
    }
    return false;
}

void Border::apply(float* result, const float* taps) const {
    for (int64_t item = product(shape_.begin(), shape_.end()); item--;) {
        const float* own = taps + offset_at(item, shape_, channel_steps_);
        for (int64_t tap = 0; tap < tap_count_; ++tap) {
            if (std::isnan(own[tap * channels_]) && is_outside(item, tap)) result[item] = NAN;
        }
    }
}

}  // namespace jitfuse
