// The items at given ranks of sliding windows, each found from the window before.
#include <limits>

#include "call.hpp"

namespace jitfuse::routines {

namespace {

// Integers in the order of the items, with NaN last.
template <typename T>
struct Keys {
    using Key = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
    static constexpr Key greatest = std::numeric_limits<Key>::max();
    static constexpr int type = sizeof(T) == 8 ? NPY_INT64 : NPY_INT32;

    static Key flipped(Key bits) { return std::is_integral_v<T> ? bits : bits ^ (bits >> (8 * sizeof(T) - 1) & greatest); }

    static Key of(T item) {
        Key bits;
        std::memcpy(&bits, &item, sizeof item);
        return item == item ? flipped(bits) : greatest;
    }

    static T item(Key key) {
        T item;
        key = flipped(key);
        std::memcpy(&item, &key, sizeof item);
        return item;
    }
};

// A run of windows, of which the k-th begins at the k-th item.
template <typename T>
class Windows {
    using Key = typename Keys<T>::Key;

public:
    Windows(const Call& call, const Row& first, int64_t count)
        : call_(call), first_(first), count_(count), width_(call.tensors[0].length()), wanted_(call.tensors[1].length()),
          stride_(call.step(0)), rank_step_(call.step(1)), rank_stride_(call.tensors[1].strides[0]), result_step_(call.step(2)),
          result_stride_(call.tensors[2].strides[0]) {}

    // Each lane of the vectors keeps one window sorted, and slides it along its own stretch of the run.
    void in_lanes() const {
        const int lanes = call_.loops->bytes / sizeof(T);
        const int64_t stretch = (count_ + lanes - 1) / lanes;
        const Buffer<Key> sorted(width_ * lanes), start(width_);
        int64_t origins[most_lanes];
        for (int lane = 0; lane < lanes; ++lane) {
            origins[lane] = std::min(lane * stretch, count_ - stretch);
            for (int64_t at = 0; at < width_; ++at) start[at] = key(origins[lane] + at);
            sort_items(Keys<T>::type, start.data(), width_);
            for (int64_t at = 0; at < width_; ++at) sorted[at * lanes + lane] = start[at];
        }
        constexpr int64_t block = 32;  // of turns whose keys are laid out at once, well before a vector loads them
        alignas(64) Key leaving[block * most_lanes], entering[block * most_lanes];
        for (int64_t turn = 0; turn < stretch; ++turn) {
            for (int lane = 0; turn % block == 0 && lane < lanes; ++lane) {
                for (int64_t at = 0, end = std::min(block, stretch - 1 - turn); at < end; ++at) {
                    leaving[at * lanes + lane] = key(origins[lane] + turn + at);
                    entering[at * lanes + lane] = key(origins[lane] + turn + at + width_);
                }
            }
            for (int64_t at = 0; at < wanted_; ++at) {
                for (int lane = 0; lane < lanes; ++lane) put(origins[lane] + turn, at, sorted[rank(origins[lane] + turn, at) * lanes + lane]);
            }
            if (turn + 1 == stretch) break;
            const int64_t slot = turn % block * lanes;
            if constexpr (sizeof(T) == 8) call_.loops->slide64(sorted.data(), width_, leaving + slot, entering + slot);
            else call_.loops->slide32(sorted.data(), width_, leaving + slot, entering + slot);
        }
    }

    // The items of a few windows' length are sorted once. A window is then a set of bits, one for each place in that
    // order, and each rank has a cursor that moves from bit to bit.
    void by_places() const {
        const int64_t block = std::min(count_, 3 * width_), most = block + width_ - 1;
        const Buffer<Key> keys(most);
        const Buffer<int64_t> order(most), places(most);
        const Buffer<uint64_t> words(most / 64 + 1);
        struct Cursor {
            int64_t place, below;  // and how many bits are set before it
        };
        const Buffer<Cursor> cursors(wanted_);
        for (int64_t start = 0; start < count_; start += block) {
            const int64_t windows = std::min(block, count_ - start), items = windows + width_ - 1;
            for (int64_t at = 0; at < items; ++at) keys[at] = key(start + at);
            argsort_items(Keys<T>::type, keys.data(), order.data(), items);
            for (int64_t at = 0; at < items; ++at) places[order[at]] = at;
            std::fill_n(words.data(), items / 64 + 1, 0);
            std::fill_n(cursors.data(), wanted_, Cursor{0, 0});
            const auto toggle = [&](int64_t place, int change) {
                words[place >> 6] ^= uint64_t{1} << (place & 63);
                for (int64_t at = 0; at < wanted_; ++at) cursors[at].below += change * (place < cursors[at].place);
            };
            for (int64_t at = 0; at + 1 < width_; ++at) toggle(places[at], 1);
            for (int64_t window = 0; window < windows; toggle(places[window++], -1)) {
                toggle(places[window + width_ - 1], 1);
                for (int64_t at = 0; at < wanted_; ++at) {
                    auto& [place, below] = cursors[at];
                    const int64_t goal = rank(start + window, at);
                    for (; below > goal; --below) place = last_before(words.data(), place);
                    for (place = first_from(words.data(), place); below < goal; ++below) place = first_from(words.data(), place + 1);
                    put(start + window, at, keys[order[place]]);
                }
            }
        }
    }

private:
    static int64_t first_from(const uint64_t* words, int64_t place) {
        int64_t word = place >> 6;
        uint64_t bits = words[word] & ~uint64_t{0} << (place & 63);
        while (!bits) bits = words[++word];
        return word * 64 + __builtin_ctzll(bits);
    }

    static int64_t last_before(const uint64_t* words, int64_t place) {
        int64_t word = place >> 6;
        uint64_t bits = words[word] & ~(~uint64_t{0} << (place & 63));
        while (!bits) bits = words[--word];
        return word * 64 + 63 - __builtin_clzll(bits);
    }

    Key key(int64_t position) const { return Keys<T>::of(item_at<T>(first_.data[0], position, stride_)); }

    int64_t rank(int64_t window, int64_t at) const {
        return std::clamp<int64_t>(item_at<int64_t>(first_.data[1] + window * rank_step_, at, rank_stride_), 0, width_ - 1);
    }

    void put(int64_t window, int64_t at, Key key) const { item_at<T>(first_.data[2] + window * result_step_, at, result_stride_) = Keys<T>::item(key); }

    const Call& call_;
    const Row first_;
    const int64_t count_, width_, wanted_, stride_, rank_step_, rank_stride_, result_step_, result_stride_;
};

}  // namespace

bool select_in_windows(const Call& call) {
    const Tensor& source = call.tensors[0];
    if (call.step(0) != source.strides[0] || call.batch[call.batch_ndim - 1] < 2 * most_lanes) return false;
    const int64_t lanes = call.loops->bytes / source.itemsize;
    return with_common_type(source, [&](auto type) {
        share(call.rows, 10, [&](int64_t begin, int64_t end) {
            call.each_run(begin, end, [&](const Row& first, int64_t count) {
                const Windows<decltype(type)> windows(call, first, count);
                if (source.length() <= 40 * lanes) windows.in_lanes();
                else windows.by_places();
            });
        });
    });
}

}  // namespace jitfuse::routines
