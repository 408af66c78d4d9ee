// The items that would stand at given ranks of each row, if it were sorted.
#include "selection.hpp"

namespace jitfuse::routines {

namespace {

constexpr int64_t most_passes = 4;

template <typename T>
class RankFinder {
public:
    explicit RankFinder(const Call& call) : source_(call.tensors[0]), ranks_(call.tensors[1]), result_(call.tensors[2]) {}

    void by_sorting(const Row& row, T* sorted) const {
        copy_items(reinterpret_cast<char*>(sorted), sizeof(T), row.data[0], source_.strides[0], source_.length(), sizeof(T));
        sort_items(source_.type, sorted, source_.length());
        for (int64_t at = 0; at < ranks_.length(); ++at) out(row, at) = sorted[rank(row, at)];
    }

    // `wanted` has room for the ranks.
    void by_selection(const Row& row, Selection<T>& selection, int64_t* wanted) const {
        const int64_t count = ranks_.length(), near = selection.near();
        for (int64_t at = 0; at < count; ++at) wanted[at] = rank(row, at);
        std::sort(wanted, wanted + count);
        int64_t passes = 1;
        for (int64_t at = 1; at < count; ++at) passes += wanted[at] - wanted[at - 1] > near;
        for (int64_t first = 0, last = 0; first < count; first = ++last) {
            while (last + 1 < count && wanted[last + 1] - wanted[last] <= near) ++last;
            if (passes > most_passes || !selection.collect(wanted[first], wanted[last])) {
                selection.collect_all();
                last = count - 1;
            }
            selection.sort();
            for (int64_t at = 0; at < count; ++at) {
                if (const int64_t own = rank(row, at); wanted[first] <= own && own <= wanted[last]) out(row, at) = selection.at_rank(own);
            }
        }
    }

private:
    int64_t rank(const Row& row, int64_t at) const {
        return std::clamp<int64_t>(item_at<int64_t>(row.data[1], at, ranks_.strides[0]), 0, source_.length() - 1);
    }
    T& out(const Row& row, int64_t at) const { return item_at<T>(row.data[2], at, result_.strides[0]); }

    const Tensor &source_, &ranks_, &result_;
};

// Which of two zeros stands at a rank is the affair of NumPy's partition, so that is run on a row where it matters,
// with the items and the ranks that `np.quantile` gives it.
template <typename T>
void settle_zeros(const Call& call) {
    const Tensor &source = call.tensors[0], &ranks = call.tensors[1], &result = call.tensors[2];
    const bool interpolates = call.options[0], skips_nan = call.options[1];
    const auto has_tie = [&](const Row& row) {
        bool is_zero = false, has_zero[2] = {};
        for (int64_t at = 0; at < ranks.length(); ++at) is_zero |= item_at<T>(row.data[2], at, result.strides[0]) == 0;
        for (int64_t at = 0; is_zero && at < source.length(); ++at) {
            const T item = item_at<T>(row.data[0], at, source.strides[0]);
            has_zero[0] |= (item == 0) & !std::signbit(item);
            has_zero[1] |= (item == 0) & std::signbit(item);
        }
        return has_zero[0] && has_zero[1];
    };
    std::atomic<bool> has_any{false};
    share(call.rows, 2, [&](int64_t begin, int64_t end) {
        call.each_row(begin, end, [&](const Row& row) {
            if (!has_any.load(std::memory_order_relaxed) && has_tie(row)) has_any = true;
        });
    });
    if (!has_any) return;
    const Buffer<T> items(source.length());
    const Buffer<int64_t> kth(ranks.length() + 2);
    call.each_row(0, call.rows, [&](const Row& row) {
        if (!has_tie(row)) return;
        copy_items(reinterpret_cast<char*>(items.data()), sizeof(T), row.data[0], source.strides[0], source.length(), sizeof(T));
        int64_t count = source.length();
        if (skips_nan) {  // the last numbers fill the gaps, in order
            count -= std::count_if(items.data(), items.data() + count, [](T item) { return item != item; });
            for (int64_t gap = 0, last = count; gap < count; ++gap) {
                while (items[gap] != items[gap]) items[gap] = items[last++];
            }
        }
        for (int64_t at = 0; at < ranks.length(); ++at) kth[at] = std::clamp<int64_t>(item_at<int64_t>(row.data[1], at, ranks.strides[0]), 0, count - 1);
        kth[ranks.length()] = count - 1;
        kth[ranks.length() + 1] = 0;
        partition_items(source.type, items.data(), count, kth.data(), ranks.length() + 1 + interpolates);
        for (int64_t at = 0; at < ranks.length(); ++at) item_at<T>(row.data[2], at, result.strides[0]) = items[kth[at]];
    });
}

void select_in_rows(const Call& call) {
    const Tensor& source = call.tensors[0];
    with_common_type(source, [&](auto type) {
        using T = decltype(type);
        const RankFinder<T> finder(call);
        if (source.length() < shortest_sampled_row) {
            return share(call.rows, sort_ns(source.length()), [&](int64_t begin, int64_t end) {
                const Buffer<T> sorted(source.length());
                call.each_row(begin, end, [&](const Row& row) { finder.by_sorting(row, sorted.data()); });
            });
        }
        with_selections<T>(call, false, [&](Selection<T>& selection, int64_t begin, int64_t end) {
            const DenseRows rows(source);
            const Buffer<int64_t> wanted(call.tensors[1].length());
            call.each_row(begin, end, [&](const Row& row) {
                selection.start(rows.read<T>(row.data[0]));
                finder.by_selection(row, selection, wanted.data());
            });
        });
    });
}

}  // namespace

void select(const Call& call) {
    const Tensor& source = call.tensors[0];
    if (!source.length()) return;
    if (!select_in_windows(call)) select_in_rows(call);
    if (call.option_count && source.type == NPY_DOUBLE) settle_zeros<double>(call);
    if (call.option_count && source.type == NPY_FLOAT) settle_zeros<float>(call);
}

}  // namespace jitfuse::routines
