// Moving statistics of a series: over sliding windows, with exponential weights, and the nearest item that is not NaN.
#include "call.hpp"
#include "welford.hpp"

namespace jitfuse::routines {

namespace {

Series series_of(const Call& call, const Row& row, int tensor) { return {row.data[tensor], call.tensors[tensor].strides[0]}; }

// Calls `work(row, parts)` for each row. The threads share the rows if those are many, and else the parts of each.
template <typename Work>
void each_series(const Call& call, double item_ns, const Work& work) {
    const double row_ns = call.tensors[0].length() * item_ns;
    if (const int parts = parts_for(row_ns); call.rows < 2 * parts) return call.each_row(0, call.rows, [&](const Row& row) { work(row, parts); });
    share(call.rows, row_ns, [&](int64_t begin, int64_t end) { call.each_row(begin, end, [&](const Row& row) { work(row, 1); }); });
}

// Gives the first `count` results, and returns the spread that they have if they are variances.
Spread<double> roll_in_blocks(const VectorLoops& loops, const RollingProblem& problem, int64_t count, int parts) {
    const int64_t width = problem.before + problem.after + 1;
    Spread<double> all{INFINITY, -INFINITY, INFINITY};
    const Buffer<Spread<double>> spreads(parts);
    in_parts(parts, count, width, [&](int64_t part, int64_t begin, int64_t end) {
        const Buffer<char> scratch((rolling_stretch + 1 + width / rolling_stretch) * largest_summary);
        Spread<double> own = all;
        loops.roll(problem, begin, end, scratch.data(), own);
        spreads[part] = own;
    });
    for (int part = 0; part < parts; ++part) {
        const auto [least, greatest, least_variance] = spreads[part];
        all = {std::min(all.least, least), std::max(all.greatest, greatest), std::min(all.least_variance, least_variance)};
    }
    return all;
}

// pandas's running variance drifts. Its mean gathers a rounding error at each item, and that error counts again for as far
// as the items then move. On a series of prices this reaches the fourth digit. So the blocks, which are more accurate and
// far faster, serve only where pandas is sure of ten digits or so. Any other series gets pandas's own roundings.
void roll_variances(const VectorLoops& loops, const RollingProblem& problem, int parts, bool restarts) {
    constexpr int64_t shortest_series = 4096, fewest_blocks = 16;
    constexpr double most_drift = 1e-9;  // relative; the estimate below is usually ten or more times too high
    const auto blocks_agree = [&](int64_t count, int threads) {
        const auto [least, greatest, least_variance] = roll_in_blocks(loops, problem, count, threads);
        const double error_of_mean = std::numeric_limits<double>::epsilon() * std::sqrt(problem.length) * std::max(-least, greatest);
        return error_of_mean * (greatest - least) < most_drift * least_variance;
    };
    const int64_t width = problem.before + problem.after + 1, blocks = problem.length / width;
    if (problem.length >= shortest_series && blocks >= fewest_blocks && blocks_agree(blocks / fewest_blocks * width, (parts + 3) / 4) && blocks_agree(problem.length, parts)) return;
    if (restarts) running_variances<true>(problem);
    else running_variances<false>(problem);
}

// A recurrence forgets its past: two runs over the same items soon have the same state, to the last bit. So each lane
// begins afresh, some way before a stretch of its own. Its results stand if the state in which it entered the stretch is
// the one in which the stretch before has ended. Otherwise they are made again, from that state.
void decay_in_stretches(const VectorLoops& loops, const DecayProblem& problem, int64_t length, int parts) {
    constexpr double e_folds_to_forget = 56;
    const int lanes = loops.bytes / sizeof(double), count = parts * lanes;
    const double memory = e_folds_to_forget * (1 + problem.com) + problem.min_periods;
    Decayed<double> state = before_any_item;
    if (!(memory * 5 + 16 * count < length)) return loops.decay(problem, state, 0, length);
    const int64_t run_up = memory, stretch = ((length - run_up) / count - 8) / 16 * 16 + 8;  // lanes then use other cache sets
    const Buffer<Decayed<double>> starts(count), ends(count);
    in_parts(parts, count, lanes, [&](int64_t, int64_t begin, int64_t) {
        loops.decay_stretches(problem, run_up + begin * stretch, stretch, run_up, &starts[begin], &ends[begin]);
    });
    loops.decay(problem, state, 0, run_up);
    for (int at = 0; at < count; ++at) {
        if (std::memcmp(&state, &starts[at], sizeof state)) loops.decay(problem, state, run_up + at * stretch, stretch);
        else state = ends[at];
    }
    loops.decay(problem, state, run_up + count * stretch, length - run_up - count * stretch);
}

}  // namespace

void rolling(const Call& call) {
    const int64_t length = call.tensors[0].length(), before = std::min(call.options[1], length), after = std::min(call.options[2], length);
    if (!length) return;
    each_series(call, 1, [&](const Row& row, int parts) {
        const RollingProblem problem{
            static_cast<Statistic>(call.options[0]), series_of(call, row, 0), series_of(call, row, 1), series_of(call, row, 2),
            length, before, after, static_cast<double>(call.options[3]), static_cast<double>(call.options[4])};
        if (problem.statistic == Statistic::var || problem.statistic == Statistic::std) roll_variances(*call.loops, problem, parts, call.options[5]);
        else roll_in_blocks(*call.loops, problem, length, parts);
    });
}

void exponential(const Call& call) {
    each_series(call, 1, [&](const Row& row, int parts) {
        const DecayProblem problem{
            static_cast<Statistic>(call.options[0]), series_of(call, row, 0), series_of(call, row, 1), series_of(call, row, 3),
            item_at<double>(row.data[2], 0, 0), static_cast<double>(call.options[1]), call.options[2] != 0, call.options[3] != 0, call.options[4] != 0};
        decay_in_stretches(*call.loops, problem, call.tensors[0].length(), parts);
    });
}

void fill(const Call& call) {
    const int64_t length = call.tensors[0].length(), limit = call.options[1];
    each_series(call, 0.5, [&](const Row& row, int parts) {
        const auto directed = [&](Series series) { return call.options[0] ? Series{series.data + (length - 1) * series.stride, -series.stride} : series; };
        const Series x = directed(series_of(call, row, 0)), result = directed(series_of(call, row, 1));
        in_parts(parts, length, 8, [x, result, limit](int64_t, int64_t begin, int64_t end) {
            const auto item = [&](int64_t position) { return item_at<double>(x.data, position, x.stride); };
            int64_t source = begin;
            while (begin < end && source > 0 && std::isnan(item(source))) --source;
            for (int64_t at = begin; at < end; ++at) {
                double value = item(at);
                if (!std::isnan(value)) source = at;
                else if (at - source <= limit) value = item(source);
                item_at<double>(result.data, at, result.stride) = value;
            }
        });
    });
}

}  // namespace jitfuse::routines
