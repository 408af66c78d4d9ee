// Finds the items that would stand at a few neighbouring ranks of a long row, in one pass.
// A sorted sample gives two values that bracket those ranks, and only the items between the two are kept and sorted.
#pragma once

#include <cmath>
#include <limits>

#include "call.hpp"

namespace jitfuse::routines {

constexpr int64_t shortest_sampled_row = 400;

inline double sort_ns(int64_t count) { return 20 + 0.3 * count * (64 - __builtin_clzll(count | 1)); }

// The steps are uneven, so that no period in the data misleads it.
template <typename T>
void take_sample(const T* items, int64_t count, T* sample, int64_t samples) {
    const uint64_t step = count / samples;
    for (int64_t at = 0; at < samples; ++at) {
        sample[at] = items[at * count / samples + ((at * 0x9E3779B9u & 0xFFFFFFFFu) * (step & 0xFFFFFFFFu) >> 32)];
    }
}

template <typename T>
class Selection {
public:
    // With `parts` above 1, threads share the pass over each row.
    Selection(const Call& call, bool has_positions, int parts)
        : loops_(order_loops<T>(call)), type_(call.tensors[0].type), count_(call.tensors[0].length()), parts_(parts),
          samples_(std::pow(count_, 2. / 3) * 0.7), has_positions_(has_positions), sample_(samples_), values_(count_),
          positions_(has_positions ? count_ : 0) {}

    // Ranks that are closer than this share a pass.
    int64_t near() const { return 3 * count_ / std::sqrt(samples_); }

    void start(const T* row) {
        row_ = row;
        take_sample(row, count_, sample_.data(), samples_);
        sort_items(type_, sample_.data(), samples_);
    }

    // Keeps the items at these ranks and some around them, in the row's order. False if the sample has misled it.
    // Ranks beyond those kept are then NaN.
    bool collect(int64_t first, int64_t last) {
        const T low = bound(first, -1), high = bound(last + 1, 1);
        Buffer<Bracketed> found(parts_);
        in_parts(parts_, count_, 64, [&](int64_t part, int64_t begin, int64_t end) {
            found[part] = loops_.bracket(row_ + begin, end - begin, low, high, &values_[begin], has_positions_ ? &positions_[begin] : nullptr, begin);
        });
        below_ = found[0].below;
        kept_ = found[0].inside;
        for (int part = 1; part < parts_; kept_ += found[part++].inside) {
            const int64_t begin = start_of(part, parts_, count_, 64);
            std::memmove(&values_[kept_], &values_[begin], found[part].inside * sizeof(T));
            if (has_positions_) std::memmove(&positions_[kept_], &positions_[begin], found[part].inside * sizeof(int64_t));
            below_ += found[part].below;
        }
        return below_ <= first && (last < below_ + kept_ || high == greatest);
    }

    // Whether the sample has equal items near these ranks.
    bool expects_ties(int64_t first, int64_t last) const {
        const T* const begin = &sample_[std::max<int64_t>(first * samples_ / count_ - 1, 0)];
        const T* const end = &sample_[std::min(last * samples_ / count_ + 3, samples_)];
        return std::adjacent_find(begin, end) != end;
    }

    void collect_all() {
        std::copy_n(row_, count_, values_.data());
        below_ = 0;
        kept_ = count_;
    }

    void sort() { sort_items(type_, values_.data(), kept_); }

    // Once the items are sorted.
    T at_rank(int64_t rank) const { return rank < below_ + kept_ ? values_[rank - below_] : std::numeric_limits<T>::quiet_NaN(); }

    int64_t below() const { return below_; }
    int64_t kept() const { return kept_; }
    const T* values() const { return values_.data(); }
    const int64_t* positions() const { return positions_.data(); }

private:
    using Limits = std::numeric_limits<T>;
    static constexpr T greatest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    static constexpr T least = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();

    // A value that is on one side of the rank in all but a few rows of a thousand.
    T bound(int64_t rank, int side) const {
        const double share = static_cast<double>(rank) / count_;
        const double place = share * samples_ + side * (3.2 * std::sqrt(samples_ * share * (1 - share)) + 2);
        if (place < 0 || place >= samples_) return place < 0 ? least : greatest;
        const T value = sample_[static_cast<int64_t>(place)];
        return value == value ? value : greatest;
    }

    const OrderLoops<T>& loops_;
    const int type_;
    const int64_t count_;
    const int parts_;
    const int64_t samples_;
    const bool has_positions_;
    Buffer<T> sample_, values_;
    Buffer<int64_t> positions_;
    const T* row_ = nullptr;
    int64_t below_ = 0, kept_ = 0;
};

// Calls `work(selection, begin, end)` on stretches of the rows. Threads share the rows, or else each of a few long ones.
template <typename T, typename Work>
void with_selections(const Call& call, bool has_positions, const Work& work) {
    const double row_ns = 0.4 * call.tensors[0].length() + 500;
    constexpr int most_gain = 6;  // from sharing a row, since one thread sorts the sample and the items that are kept
    const int parts = call.rows < std::min(parts_for(row_ns / 2), most_gain) ? parts_for(row_ns / 2) : 1;
    share(call.rows, parts > 1 ? 0 : row_ns, [&](int64_t begin, int64_t end) {
        Selection<T> selection(call, has_positions, parts);
        work(selection, begin, end);
    });
}

}  // namespace jitfuse::routines
