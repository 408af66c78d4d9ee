// Exponentially weighted statistics. Each operation is one that pandas makes, so that the results have its very bits.
#pragma once

#include "lanes.hpp"

namespace jitfuse::routines {
namespace {

// Takes in the `count` items of each lane from `first` on, and writes the results if it is asked to.
template <Statistic statistic, typename V>
void decay_by(const DecayProblem problem, Decayed<V>& state, int64_t first, int64_t count, int64_t apart, bool writes) {
    const double alpha = 1 / (1 + problem.com), kept = 1 - alpha, fresh = problem.adjusts ? 1 : alpha;
    const auto gaps_count = filled<V>(problem.ignores_gaps) == 0;
    const V one = filled<V>(1);
    auto [seen, mean_x, mean_y, moment, weight, weights, squares] = state;
    for (int64_t position = first; position < first + count; ++position) {
        const V x = load<V>(problem.x, position, apart), y = statistic == Statistic::cov ? load<V>(problem.y, position, apart) : x;
        const auto has_x = is_finite(x), has_y = is_finite(y);
        const auto is_there = has_x & has_y;
        const auto has_begun = mean_x == mean_x;
        const auto ages = has_begun & (is_there | gaps_count), joins = has_begun & is_there;
        seen = (is_there & (seen < problem.min_periods)) ? seen + 1 : seen;
        V found;
        if constexpr (statistic == Statistic::sum) {
            mean_x = ages ? kept * mean_x : mean_x;
            found = mean_x = joins ? mean_x + x : is_there ? x : mean_x;
        } else {
            const V old = ages ? weight * kept : weight, total = old + fresh;
            const auto moved = [&](V mean, V item) { return joins ? (mean != item ? (old * mean + fresh * item) / total : mean) : is_there ? item : mean; };
            const V next_x = moved(mean_x, x);
            found = next_x;
            if constexpr (statistic != Statistic::mean) {
                const V next_y = statistic == Statistic::cov ? moved(mean_y, y) : next_x, last_y = statistic == Statistic::cov ? mean_y : mean_x;
                const V shifted = moment + (mean_x - next_x) * (last_y - next_y);
                found = moment = joins ? (old * shifted + fresh * ((x - next_x) * (y - next_y))) / total : moment;
                mean_y = next_y;
                if (!problem.is_biased) {
                    weights = ages ? weights * kept : weights;
                    squares = ages ? squares * (kept * kept) : squares;
                    const V more = weights + fresh, more_squares = squares + fresh * fresh;
                    weights = joins ? (problem.adjusts ? more : more / total) : weights;
                    squares = joins ? (problem.adjusts ? more_squares : more_squares / (total * total)) : squares;
                    const V square = weights * weights, excess = square - squares;
                    found = excess > 0 ? square / excess * moment : missing<V>();
                }
            }
            mean_x = next_x;
            weight = joins ? (problem.adjusts ? total : one) : old;
        }
        if (writes) store(problem.result, position, apart, seen >= problem.min_periods ? found : missing<V>());
    }
    state = {seen, mean_x, mean_y, moment, weight, weights, squares};
}

template <typename V>
void decay_lanes(const DecayProblem& problem, Decayed<V>& state, int64_t first, int64_t count, int64_t apart, bool writes) {
    switch (problem.statistic) {
        case Statistic::sum: return decay_by<Statistic::sum>(problem, state, first, count, apart, writes);
        case Statistic::mean: return decay_by<Statistic::mean>(problem, state, first, count, apart, writes);
        case Statistic::var: return decay_by<Statistic::var>(problem, state, first, count, apart, writes);
        default: return decay_by<Statistic::cov>(problem, state, first, count, apart, writes);
    }
}

void decay(const DecayProblem& problem, Decayed<double>& state, int64_t first, int64_t count) { decay_lanes(problem, state, first, count, 0, true); }

void decay_stretches(const DecayProblem& problem, int64_t first, int64_t stretch, int64_t run_up, Decayed<double>* starts, Decayed<double>* ends) {
    const auto all = filled<Doubles>;
    constexpr Decayed<double> own = before_any_item;
    Decayed<Doubles> state{all(own.seen), all(own.mean_x), all(own.mean_y), all(own.moment), all(own.weight), all(own.weights), all(own.squares)};
    const auto keep = [&](Decayed<double>* states) {
        const auto& [seen, mean_x, mean_y, moment, weight, weights, squares] = state;
        for (int at = 0; at < lanes_of<Doubles>; ++at) states[at] = {seen[at], mean_x[at], mean_y[at], moment[at], weight[at], weights[at], squares[at]};
    };
    decay_lanes(problem, state, first - run_up, run_up, stretch, false);
    keep(starts);
    decay_lanes(problem, state, first, stretch, stretch, true);
    keep(ends);
}

}  // namespace
}  // namespace jitfuse::routines
