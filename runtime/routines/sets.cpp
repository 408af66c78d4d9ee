// The distinct items of a vector, and which items of one vector are in another. The data choose among a table with a
// place for each integer in their range, a hash table, and NumPy's sort.
#include <cmath>
#include <numeric>

#include "call.hpp"

namespace jitfuse::routines {

namespace {

// Numbers the keys in the order of their insertion, up to a given count.
class KeyTable {
public:
    static constexpr int64_t absent = -1;

    explicit KeyTable(int64_t most) : shift_(__builtin_clzll(3 * most + 1)), mask_(~uint64_t{0} >> shift_), slots_(mask_ + 1) {
        std::fill_n(slots_.data(), mask_ + 1, Slot{0, absent});
    }

    // The two zeros are one key.
    template <typename T>
    static uint64_t key_of(T item) {
        uint64_t bits = 0;
        item += 0;
        std::memcpy(&bits, &item, sizeof item);
        return bits;
    }

    int64_t find(uint64_t key) const { return slot_of(key).number; }

    int64_t insert(uint64_t key) {
        Slot& slot = slot_of(key);
        if (slot.number == absent) slot = {key, count_++};
        return slot.number;
    }

private:
    struct Slot {
        uint64_t key;
        int64_t number;
    };

    Slot& slot_of(uint64_t key) const {
        uint64_t hash = (key ^ key >> 32) * 0x9E3779B97F4A7C15u;
        hash = (hash ^ hash >> 29) * 0xD1342543DE82EF95u >> shift_;
        while (slots_[hash].key != key && slots_[hash].number != absent) hash = (hash + 1) & mask_;
        return slots_[hash];
    }

    const int shift_;
    const uint64_t mask_;
    Buffer<Slot> slots_;
    int64_t count_ = 0;
};

template <typename T>
struct Range {
    T least;
    uint64_t span;  // the greatest item less the least

    Range(const Call& call, const T* items, int64_t count) {
        const int parts = parts_for(0.15 * count);
        const Buffer<std::pair<T, T>> ends(parts);
        in_parts(parts, count, 64, [&](int64_t part, int64_t begin, int64_t end) {
            ends[part] = {*items, *items};
            order_loops<T>(call).extremes(items + begin, end - begin, &ends[part].first, &ends[part].second);
        });
        T greatest = least = *items;
        for (int part = 0; part < parts; ++part) {
            least = std::min(least, ends[part].first);
            greatest = std::max(greatest, ends[part].second);
        }
        span = static_cast<uint64_t>(greatest) - static_cast<uint64_t>(least);
    }

    // One more than the span for an item outside, which another thread may have put there since.
    uint64_t place(T item) const { return std::min(static_cast<uint64_t>(item) - static_cast<uint64_t>(least), span + 1); }
};

// The options say whether the first positions, the counts and the inverse are wanted, and whether NaN equals NaN.
template <typename T>
class Distinct {
public:
    Distinct(const Call& call, const T* items) : call_(call), items_(items), count_(call.tensors[0].length()) {
        int64_t* section = reinterpret_cast<int64_t*>(call.tensors[1].data);
        total_ = section;
        values_ = ++section;
        firsts_ = call.options[0] ? section += count_ : nullptr;
        counts_ = call.options[1] ? section += count_ : nullptr;
        inverse_ = call.options[2] ? section + count_ : nullptr;
    }

    void find() {
        *total_ = 0;
        if (!count_) return;
        if constexpr (std::is_integral_v<T>) {
            const Range<T> range(call_, items_, count_);
            if (range.span < 2 * static_cast<uint64_t>(count_) && count_ < INT32_MAX) return by_table(range);
        }
        const bool is_hashing_quicker = (firsts_ || inverse_) && sorting_parts(count_) < 16;  // though it has one thread
        if (!is_hashing_quicker || !by_hashing()) by_sorting();
    }

private:
    void put(int64_t number, T item) const {
        const std::conditional_t<std::is_integral_v<T>, int64_t, double> wide = item;
        std::memcpy(values_ + number, &wide, sizeof wide);
    }

    void add(T item) { put((*total_)++, item); }

    void by_table(const Range<T> range) {
        const int64_t size = (range.span + 2 + 15) / 16 * 16;
        const int parts = std::clamp<int64_t>(count_ / size, 1, parts_for(0.6 * count_));
        const Buffer<uint32_t> tables(parts * size);
        const T* const items = items_;
        in_parts(parts, count_, 64, [&](int64_t part, int64_t begin, int64_t end) {
            uint32_t* const own = std::fill_n(&tables[part * size], size, 0) - size;
            for (int64_t at = begin; at < end; ++at) ++own[range.place(items[at])];
        });
        uint32_t* const table = tables.data();
        share(size, 0.15 * (parts - 1), [&](int64_t begin, int64_t end) {
            for (int part = 1; part < parts; ++part) std::transform(table + begin, table + end, table + part * size + begin, table + begin, std::plus{});
        }, 16);
        for (uint64_t place = 0; place <= range.span && *total_ < count_; ++place) {
            const uint32_t found = std::exchange(table[place], *total_);
            if (counts_) counts_[*total_] = found;
            add(range.least + place);
            *total_ -= !found;
        }
        table[range.span + 1] = 0;
        if (inverse_) {
            share(count_, 0.5, [=, inverse = inverse_](int64_t begin, int64_t end) {
                for (int64_t at = begin; at < end; ++at) inverse[at] = table[range.place(items[at])];
            }, 64);
        }
        for (int64_t at = firsts_ ? count_ - 1 : -1; at >= 0; --at) firsts_[std::min<int64_t>(table[range.place(items[at])], count_ - 1)] = at;
    }

    // False if there are many distinct items, or NaN or -0.0, whose place among equals is the affair of NumPy's sort.
    bool by_hashing() {
        const int64_t most = std::min<int64_t>(count_ / 16, 1 << 16);
        if (most < 8) return false;
        KeyTable table(most + 1);
        const Buffer<T> seen(most);
        const Buffer<int64_t> firsts(most), counts(most), order(most), ranks(most);
        int64_t distinct = 0;
        for (int64_t at = 0; at < count_; ++at) {
            const T item = items_[at];
            if (item != item || (std::signbit(item) && item == 0)) return false;
            const int64_t number = table.insert(KeyTable::key_of(item));
            if (number == distinct) {
                if (distinct++ == most) return false;
                seen[number] = item;
                firsts[number] = at;
                counts[number] = 0;
            }
            ++counts[number];
            if (inverse_) inverse_[at] = number;
        }
        argsort_items(call_.tensors[0].type, seen.data(), order.data(), distinct);
        for (int64_t rank = 0; rank < distinct; ++rank) {
            ranks[order[rank]] = rank;
            add(seen[order[rank]]);
            if (firsts_) firsts_[rank] = firsts[order[rank]];
            if (counts_) counts_[rank] = counts[order[rank]];
        }
        share(inverse_ ? count_ : 0, 0.5, [&](int64_t begin, int64_t end) {
            for (int64_t at = begin; at < end; ++at) inverse_[at] = ranks[inverse_[at]];
        }, 64);
        return true;
    }

    void by_sorting() {
        const Tensor& source = call_.tensors[0];
        const bool has_order = firsts_ || inverse_;
        const Buffer<T> sorted(count_);
        const Buffer<int64_t> order(has_order ? count_ : 0);
        if (has_order) {
            if (!argsort_in_buckets(source, items_, order.data(), firsts_ ? Ties::stable : Ties::in_any_order)) {
                argsort_items(source.type, items_, order.data(), count_, firsts_);
            }
            share(count_, 1, [&](int64_t begin, int64_t end) {
                for (int64_t at = begin; at < end; ++at) sorted[at] = items_[order[at]];
            });
        } else if (!sort_in_buckets(source, items_, sorted.data())) {
            sort_items(source.type, std::copy_n(items_, count_, sorted.data()) - count_, count_);
        }
        list_runs(sorted.data(), order.data());
    }

    // A run of equal items belongs to the part in which it begins.
    void list_runs(const T* sorted, const int64_t* order) {
        const auto begins_run = [sorted, joins_nan = call_.options[3] != 0](int64_t at) {
            return !at || (sorted[at] != sorted[at - 1] && !(joins_nan && sorted[at - 1] != sorted[at - 1]));
        };
        const int parts = sorting_parts(count_);
        const Buffer<int64_t> earlier(parts + 1);  // the number of runs before each part
        earlier[0] = 0;
        if (parts > 1) {
            in_parts(parts, count_, 64, [&](int64_t part, int64_t begin, int64_t end) {
                int64_t runs = 0;
                for (int64_t at = begin; at < end; ++at) runs += begins_run(at);
                earlier[part + 1] = runs;
            });
            std::partial_sum(&earlier[0], &earlier[parts], &earlier[0]);
        }
        in_parts(parts, count_, 64, [&](int64_t part, int64_t begin, int64_t end) {
            int64_t number = earlier[part], start = -1;
            for (int64_t at = begin; at < end; ++at) {
                if (begins_run(at)) {
                    if (firsts_) firsts_[number] = order[at];
                    if (counts_ && start >= 0) counts_[number - 1] = at - start;
                    put(number++, sorted[start = at]);
                }
                if (inverse_) inverse_[order[at]] = number - 1;
            }
            if (part == parts - 1) *total_ = number;
            if (!counts_ || start < 0) return;
            while (end < count_ && !begins_run(end)) ++end;
            counts_[number - 1] = end - start;
        });
    }

    const Call& call_;
    const T* const items_;
    const int64_t count_;
    int64_t *total_, *values_, *firsts_, *counts_, *inverse_;
};

template <typename T>
void find_members(const Call& call, const T* items, const T* members, Flag* found) {
    const int64_t count = call.tensors[0].length(), member_count = call.tensors[1].length();
    if (!member_count) return void(std::fill_n(found, count, 0));
    if constexpr (std::is_integral_v<T>) {
        if (const Range<T> range(call, members, member_count); range.span < 6 * static_cast<uint64_t>(count + member_count)) {
            const Buffer<Flag> table(range.span + 2);
            std::fill_n(table.data(), range.span + 1, 0);
            for (int64_t at = 0; at < member_count; ++at) table[range.place(members[at])] = 1;
            table[range.span + 1] = 0;
            return share(count, 0.5, [=, table = table.data()](int64_t begin, int64_t end) {
                const Range<T> own = range;  // which no store of a flag can change
                for (int64_t at = begin; at < end; ++at) found[at] = table[own.place(items[at])];
            }, 64);
        }
    }
    KeyTable table(std::max(member_count, std::min<int64_t>(8 * member_count, 2048)));  // few collide in a thin one
    for (int64_t at = 0; at < member_count; ++at) {
        if (members[at] == members[at]) table.insert(KeyTable::key_of(members[at]));
    }
    share(count, 3, [&](int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end; ++at) found[at] = table.find(KeyTable::key_of(items[at])) != KeyTable::absent;
    }, 64);
}

}  // namespace

void unique(const Call& call) {
    const DenseRows rows(call.tensors[0]);
    with_common_type(call.tensors[0], [&](auto type) { Distinct(call, rows.read<decltype(type)>(call.tensors[0].data)).find(); });
}

void isin(const Call& call) {
    const DenseRows items(call.tensors[0]), members(call.tensors[1]);
    with_common_type(call.tensors[0], [&](auto type) {
        using T = decltype(type);
        find_members(call, items.read<T>(call.tensors[0].data), members.read<T>(call.tensors[1].data), reinterpret_cast<Flag*>(call.tensors[2].data));
    });
}

}  // namespace jitfuse::routines
