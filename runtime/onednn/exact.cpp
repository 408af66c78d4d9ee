#include "exact.hpp"

#include <algorithm>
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

// The usual steps have loops of their own, which the compiler vectorises.
template <typename Function>
void map_row(float* row, int64_t length, const float* other, int64_t step, Function function) {
    if (step == 0) {
        const float only = *other;
        for (int64_t i = 0; i < length; ++i) row[i] = function(row[i], only);
    } else if (step == 1) {
        for (int64_t i = 0; i < length; ++i) row[i] = function(row[i], other[i]);
    } else {
        for (int64_t i = 0; i < length; ++i) row[i] = function(row[i], other[i * step]);
    }
}

#define JITFUSE_ROW(name, expression)                                                                             \
    {name, [](float* row, int64_t length, const float* other, int64_t step, [[maybe_unused]] float a,             \
              [[maybe_unused]] float b) {                                                                         \
         map_row(row, length, other, step,                                                                        \
                 [=](float x, [[maybe_unused]] float y) { return static_cast<float>(expression); });              \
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

bool holds_nan(const float* items, int64_t count) {
    constexpr int64_t chunk = 256;
    int found = 0;
    for (; count > 0 && !found; items += chunk, count -= chunk) {
        for (int64_t i = 0; i < std::min(count, chunk); ++i) found |= -(items[i] != items[i]);
    }
    return found;
}

Epilogue::Epilogue(const Steps& shape, const std::vector<Spec>& post_ops) : items_(product(shape.begin(), shape.end())) {
    for (const auto& [name, alpha, beta, steps, loses_nan] : post_ops) {
        Stage& stage = stages_.emplace_back(Stage{function_named(name), alpha, beta, !steps.empty(), loses_nan, {1}, {0}});
        for (size_t axis = 0; axis < shape.size(); ++axis) {
            if (shape[axis] == 1) continue;
            const int64_t step = stage.is_binary ? steps.at(axis) : 0;
            if (stage.shape.back() == 1 || stage.steps.back() == step * shape[axis]) {
                stage.shape.back() *= shape[axis];
                stage.steps.back() = step;
            } else {
                stage.shape.push_back(shape[axis]);
                stage.steps.push_back(step);
            }
        }
    }
}

bool Epilogue::loses_nan() const {
    return std::any_of(stages_.begin(), stages_.end(), [](const Stage& stage) { return stage.loses_nan; });
}

float* Epilogue::Stage::apply(float* result, const float* other, size_t axis) const {
    if (axis + 1 == shape.size()) {
        function(result, shape[axis], other, steps[axis], alpha, beta);
        return result + shape[axis];
    }
    for (int64_t i = 0; i < shape[axis]; ++i) result = apply(result, other + i * steps[axis], axis + 1);
    return result;
}

bool Epilogue::apply(float* result, void* const* operands) const {
    bool has_met_nan = false;
    for (const Stage& stage : stages_) {
        has_met_nan = has_met_nan || (stage.loses_nan && holds_nan(result, items_));
        stage.apply(result, stage.is_binary ? static_cast<const float*>(*operands++) : &stage.alpha);
    }
    return has_met_nan;
}

Border::Border(Steps shape, Steps channel_steps, int64_t channels, std::vector<Axis> axes)
    : shape_(std::move(shape)), channel_steps_(std::move(channel_steps)), channels_(channels), axes_(std::move(axes)) {
    for (const Axis& axis : axes_) tap_count_ *= axis[2];
}

bool Border::matters(const float* taps) const { return holds_nan(taps, tap_count_ * channels_); }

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
