// Sorting one long row on many threads. A sorted sample divides the values into buckets, the threads move the items to
// their buckets in order, and NumPy sorts each bucket. That takes more work in all, so a few threads do not try it.
#include <cmath>
#include <numeric>
#include <utility>

#include "selection.hpp"

namespace jitfuse::routines {

namespace {

constexpr int fewest_parts = 4, most_buckets = 256, samples_a_bucket = 32;

template <typename T>
class Buckets {
public:
    Buckets(int type, const T* items, int64_t count, int parts)
        : items_(items), count_(count), parts_(parts), buckets_(buckets_for(parts)), numbers_(count), places_(parts * most_buckets) {
        const int64_t samples = buckets_ * samples_a_bucket;
        const Buffer<T> sample(samples);
        take_sample(items, count, sample.data(), samples);
        sort_items(type, sample.data(), samples);
        has_tie_in_sample = std::adjacent_find(sample.data(), sample.data() + samples) != sample.data() + samples;
        for (int bucket = 1; bucket < buckets_; ++bucket) floors_[bucket] = sample[bucket * samples_a_bucket];
    }

    bool has_tie_in_sample;

    // Finds each item's bucket. False if there is NaN or -0.0, whose place among equals is the affair of NumPy's sort.
    bool classify() {
        std::atomic<bool> has_odd_item{false};
        in_parts(parts_, count_, 64, [&](int64_t part, int64_t begin, int64_t end) {
            if (!classify(begin, end, &places_[part * most_buckets])) has_odd_item = true;
        });
        starts_[0] = 0;
        for (int bucket = 0; bucket < buckets_; ++bucket) {
            int64_t total = starts_[bucket];
            for (int part = 0; part < parts_; ++part) total += std::exchange(places_[part * most_buckets + bucket], total);
            starts_[bucket + 1] = total;
        }
        return !has_odd_item;
    }

    // Calls `move(new position, old position)` for each item.
    template <typename Move>
    void distribute(const Move& move) const {
        in_parts(parts_, count_, 64, [&](int64_t part, int64_t begin, int64_t end) {
            const Move own = move;
            const uint8_t* const numbers = numbers_.data();
            int64_t* const places = &places_[part * most_buckets];
            for (int64_t at = begin; at < end; ++at) own(places[numbers[at]]++, at);
        });
    }

    // Calls `work(start, count)` for each bucket. A bucket goes to the thread in whose share of the items its middle lies.
    template <typename Work>
    void each(const Work& work) const {
        in_parts(parts_, count_, 1, [&](int64_t, int64_t begin, int64_t end) {
            for (int bucket = 0; bucket < buckets_; ++bucket) {
                const int64_t start = starts_[bucket], count = starts_[bucket + 1] - start, middle = start + count / 2;
                if (count && begin <= middle && middle < end) work(start, count);
            }
        });
    }

private:
    static int buckets_for(int parts) { return std::min(most_buckets, 2 << (32 - __builtin_clz(parts))); }

    // Several searches go side by side, since each step of one waits for the step before.
    bool classify(int64_t begin, int64_t end, int64_t* sizes) const {
        constexpr int side_by_side = 8;
        std::fill_n(sizes, buckets_, 0);
        bool is_odd = false;
        for (int64_t first = begin; first < end; first += side_by_side) {
            T items[side_by_side];
            int found[side_by_side] = {};
            for (int at = 0; at < side_by_side; ++at) items[at] = items_[std::min(first + at, end - 1)];
            for (int half = buckets_ / 2; half; half /= 2) {
                for (int at = 0; at < side_by_side; ++at) found[at] += half & -int{floors_[found[at] + half] <= items[at]};
            }
            for (int at = 0; at < side_by_side && first + at < end; ++at) {
                if constexpr (std::is_floating_point_v<T>) is_odd |= std::isnan(items[at]) || (items[at] == 0 && std::signbit(items[at]));
                ++sizes[numbers_[first + at] = found[at]];
            }
        }
        return !is_odd;
    }

    const T* const items_;
    const int64_t count_;
    const int parts_, buckets_;
    const Buffer<uint8_t> numbers_;  // of each item's bucket
    const Buffer<int64_t> places_;   // for each part and bucket, the number of its items, and then where the next one goes
    T floors_[most_buckets];
    int64_t starts_[most_buckets + 1];
};

template <typename T>
bool sort_values(int type, const T* items, int64_t count, T* sorted) {
    Buckets<T> buckets(type, items, count, sorting_parts(count));
    if (!buckets.classify()) return false;
    buckets.distribute([=](int64_t to, int64_t from) { sorted[to] = items[from]; });
    buckets.each([&](int64_t start, int64_t size) { sort_items(type, sorted + start, size); });
    return true;
}

template <typename T>
bool sort_positions(int type, const T* items, int64_t count, int64_t* order, Ties ties) {
    Buckets<T> buckets(type, items, count, sorting_parts(count));
    if ((ties == Ties::as_numpy && buckets.has_tie_in_sample) || !buckets.classify()) return false;
    const Buffer<T> values(count);
    const Buffer<int64_t> positions(count);
    buckets.distribute([items, values = values.data(), positions = positions.data()](int64_t to, int64_t from) {
        values[to] = items[from], positions[to] = from;
    });
    std::atomic<bool> has_tie{false};
    buckets.each([&](int64_t start, int64_t size) {
        const T* const own = &values[start];
        int64_t *const first = order + start, *const last = first + size;
        if (std::is_sorted(own, own + size)) std::iota(first, last, 0);
        else argsort_items(type, own, first, size, ties == Ties::stable);
        if (ties == Ties::as_numpy && std::adjacent_find(first, last, [&](int64_t a, int64_t b) { return own[a] == own[b]; }) != last) has_tie = true;
        std::transform(first, last, first, [&](int64_t at) { return positions[start + at]; });
    });
    return !has_tie;
}

}  // namespace

int sorting_parts(int64_t count) {
    constexpr int64_t fewest_items = 8192;  // of a part
    const int parts = count < fewest_parts * fewest_items ? 1 : std::min<int64_t>({team_size(), count / fewest_items, most_buckets});
    return parts < fewest_parts ? 1 : parts;
}

bool sort_in_buckets(const Tensor& source, const void* items, void* sorted) {
    bool is_done = false;
    if (sorting_parts(source.length()) == 1) return false;
    with_common_type(source, [&](auto type) {
        using T = decltype(type);
        is_done = sort_values(source.type, static_cast<const T*>(items), source.length(), static_cast<T*>(sorted));
    });
    return is_done;
}

bool argsort_in_buckets(const Tensor& source, const void* items, int64_t* order, Ties ties) {
    bool is_done = false;
    if (sorting_parts(source.length()) == 1) return false;
    with_common_type(source, [&](auto type) {
        is_done = sort_positions(source.type, static_cast<const decltype(type)*>(items), source.length(), order, ties);
    });
    return is_done;
}

}  // namespace jitfuse::routines
