// Statistics of sliding windows, by van Herk's method. The series is cut into blocks as long as a window, so that each
// window is the end of one block joined to the start of the next. Nothing is ever subtracted from a summary, so an item
// leaves no rounding error in the windows that lack it. Each lane has a block of its own.
#pragma once

#include "lanes.hpp"

namespace jitfuse::routines {
namespace {

// A summary of some items has their `count`, can `add` an item that comes before or after them, and gives its statistic
// of them together with `later` ones. An item that is not finite is passed over.

// Of equal items, the latest is kept.
template <typename V>
struct Extremes {
    static constexpr bool is_of_pairs = false;
    V count{}, least = filled<V>(__builtin_inf()), greatest = -least;

    template <bool is_later>
    void add(V x, V) {
        const auto is_there = is_finite(x);
        const V item = is_there ? x : missing<V>();
        count = is_there ? count + 1 : count;
        least = (is_later ? item <= least : item < least) ? item : least;
        greatest = (is_later ? item >= greatest : item > greatest) ? item : greatest;
    }

    V least_with(const Extremes& later) const { return least < later.least ? least : later.least; }
    V greatest_with(const Extremes& later) const { return greatest > later.greatest ? greatest : later.greatest; }

    V statistic(const Extremes& later, const RollingProblem& problem) const {
        const V found = problem.statistic == Statistic::min ? least_with(later) : greatest_with(later);
        return count + later.count > 0 ? found : missing<V>();
    }
};

// `error` collects what the additions have rounded off.
template <typename V>
struct Sum {
    V rounded{}, error{};

    void add(V x) {
        const V next = rounded + x, taken = next - rounded;
        error += (rounded - (next - taken)) + (x - taken);
        rounded = next;
    }

    V with(const Sum& later) const {
        Sum both{rounded, error + later.error};
        both.add(later.rounded);
        return is_finite(both.error) ? both.rounded + both.error : both.rounded;
    }
};

template <typename V>
struct Total {
    static constexpr bool is_of_pairs = false;
    V count{};
    Sum<V> sum;

    template <bool>
    void add(V x, V) {
        const auto is_there = is_finite(x);
        count = is_there ? count + 1 : count;
        sum.add(is_there ? x : V{});
    }

    V statistic(const Total& later, const RollingProblem&) const { return sum.with(later.sum); }
};

// The mean of equal items is exactly that item.
template <typename V>
struct Mean : Extremes<V> {
    Sum<V> sum;

    template <bool is_later>
    void add(V x, V y) {
        Extremes<V>::template add<is_later>(x, y);
        sum.add(is_finite(x) ? x : V{});
    }

    V statistic(const Mean& later, const RollingProblem&) const {
        const V lowest = this->least_with(later), count = this->count + later.count;
        const V mean = count > 0 ? sum.with(later.sum) / count : missing<V>();
        return lowest == this->greatest_with(later) ? lowest : mean;
    }
};

// A mean, as its distance from the first item, so that a large offset costs the deviations no digits.
template <typename V>
struct Centre {
    V origin{}, offset{};

    // Takes in an item that is this share of all, and returns its distance from the mean so far. A share of 0 is no item.
    V moved_by(V x, V share) {
        origin = share == 1 ? x : origin;
        const V distance = share > 0 ? (x - origin) - offset : V{};
        offset += distance * share;
        return distance;
    }

    V distance_to(const Centre& other) const { return (other.origin - origin) + (other.offset - offset); }
};

// Welford's sums of products of deviations, joined by Chan's formula.
template <typename V, bool pairs>
struct Moments {
    static constexpr bool is_of_pairs = pairs;
    V count{}, xx{}, xy{}, yy{};
    Centre<V> of_x, of_y;

    template <bool>
    void add(V x, V y) {
        const auto is_there = is_finite(pairs ? x + (y - y) : x);
        count = is_there ? count + 1 : count;
        const V share = is_there ? 1 / count : V{}, rest = 1 - share, dx = of_x.moved_by(x, share);
        xx += dx * rest * dx;
        if constexpr (pairs) {
            const V dy = of_y.moved_by(y, share);
            xy += dx * rest * dy;
            yy += dy * rest * dy;
        }
    }

    V statistic(const Moments& later, const RollingProblem& problem) const {
        const V all = count + later.count, weight = count * later.count / all, freedom = all - problem.ddof;
        const V dx = weight > 0 ? of_x.distance_to(later.of_x) : V{};
        V moment = xx + later.xx + weight * dx * dx;
        if constexpr (pairs) {
            const V dy = weight > 0 ? of_y.distance_to(later.of_y) : V{}, mixed = xy + later.xy + weight * dx * dy;
            if (problem.statistic == Statistic::corr) {
                const V other = yy + later.yy + weight * dy * dy, ratio = mixed / root(moment * other), one = filled<V>(1);
                return ((moment == 0) | (other == 0)) ? missing<V>() : ratio > 1 ? one : ratio < -1 ? -one : ratio;
            }
            moment = mixed;
        }
        const V variance = freedom > 0 ? moment / freedom : missing<V>();
        return problem.statistic == Statistic::std ? root(variance) : variance;
    }
};

template <typename V>
using Variance = Moments<V, false>;
template <typename V>
using Covariance = Moments<V, true>;

template <typename Summary>
constexpr bool is_variance = false;
template <typename V>
constexpr bool is_variance<Variance<V>> = true;

template <typename V>
void widen(Spread<V>& spread, const Spread<V>& other) {
    spread.least = other.least < spread.least ? other.least : spread.least;
    spread.greatest = other.greatest > spread.greatest ? other.greatest : spread.greatest;
    spread.least_variance = other.least_variance < spread.least_variance ? other.least_variance : spread.least_variance;
}

// Gives the results from number `first` on, for a block in each lane. Only a single lane may reach outside the series.
template <template <typename> class Kind, typename V>
void roll_block(const RollingProblem problem, int64_t first, void* scratch, Spread<V>& spread) {
    using Summary = Kind<V>;
    static_assert(sizeof(Summary) <= largest_summary);
    const int64_t width = problem.before + problem.after + 1, seam = first + problem.after;
    const int64_t count = problem.length - first < width ? problem.length - first : width;
    const auto take = [&](Summary& summary, int64_t position, bool is_later) __attribute__((always_inline)) {
        if (lanes_of<V> == 1 && (position < 0 || position >= problem.length)) return;
        const V x = load<V>(problem.x, position, width), y = Summary::is_of_pairs ? load<V>(problem.y, position, width) : x;
        if (is_variance<Summary> && is_later) widen(spread, {x, x, missing<V>()});
        if (is_later) summary.template add<true>(x, y);
        else summary.template add<false>(x, y);
    };
    // The k-th window has the `width - 1 - k` items before the seam. Their summaries are made backwards, a stretch at a
    // time, each from a checkpoint.
    Summary *const ends = static_cast<Summary*>(scratch), *const checkpoints = ends + rolling_stretch, earlier, later;
    const bool has_past = seam > 0;
    for (int64_t k = width - 1; has_past; take(earlier, seam - width + k--, false)) {
        if (k == width - 1 || (k + 1) % rolling_stretch == 0) checkpoints[k / rolling_stretch] = earlier;
        if (k < rolling_stretch) break;
    }
    for (int64_t start = 0; start < count; start += rolling_stretch) {
        const int64_t end = width - start < rolling_stretch ? width : start + rolling_stretch;
        if (has_past) earlier = checkpoints[start / rolling_stretch];
        for (int64_t k = end - 1; has_past || !start; take(earlier, seam - width + k--, false)) {
            ends[k - start] = earlier;
            if (k == start) break;
        }
        for (int64_t k = start; k < end && k < count; ++k) {
            take(later, seam + k, true);
            const Summary& past = ends[k - start];
            const V found = past.count + later.count >= problem.min_periods ? past.statistic(later, problem) : missing<V>();
            if (is_variance<Summary>) widen(spread, {missing<V>(), missing<V>(), problem.statistic == Statistic::std ? found * found : found});
            store(problem.result, first + k, width, found);
        }
    }
}

template <template <typename> class Kind>
void roll_blocks(const RollingProblem& problem, int64_t begin, int64_t end, void* scratch, Spread<double>& spread) {
    const int64_t width = problem.before + problem.after + 1, span = lanes_of<Doubles> * width;
    Spread<Doubles> lanes{filled<Doubles>(spread.least), filled<Doubles>(spread.greatest), filled<Doubles>(spread.least_variance)};
    for (int64_t first = begin; first < end;) {
        const bool is_inside = first >= problem.before && first + span <= end && first + span + problem.after <= problem.length;
        if (is_inside) roll_block<Kind, Doubles>(problem, first, scratch, lanes);
        else roll_block<Kind, double>(problem, first, scratch, spread);
        first += is_inside ? span : width;
    }
    for (int at = 0; at < lanes_of<Doubles>; ++at) widen(spread, {lanes.least[at], lanes.greatest[at], lanes.least_variance[at]});
}

void roll(const RollingProblem& problem, int64_t begin, int64_t end, void* scratch, Spread<double>& spread) {
    switch (problem.statistic) {
        case Statistic::sum: return roll_blocks<Total>(problem, begin, end, scratch, spread);
        case Statistic::mean: return roll_blocks<Mean>(problem, begin, end, scratch, spread);
        case Statistic::min:
        case Statistic::max: return roll_blocks<Extremes>(problem, begin, end, scratch, spread);
        case Statistic::var:
        case Statistic::std: return roll_blocks<Variance>(problem, begin, end, scratch, spread);
        case Statistic::cov:
        case Statistic::corr: return roll_blocks<Covariance>(problem, begin, end, scratch, spread);
    }
}

}  // namespace
}  // namespace jitfuse::routines
