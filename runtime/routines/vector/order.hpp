// Passes over items by their order.
#pragma once

#include "pack.hpp"

namespace jitfuse::routines {
namespace {

template <typename T>
Bracketed bracket(const T* items, int64_t count, T low, T high, T* values, int64_t* positions, int64_t first) {
    constexpr int64_t block = 512;
    Bracketed total{0, 0};
    for (int64_t start = 0; start < count; start += block) {
        const int length = count - start < block ? count - start : block;
        const T* const part = items + start;
        alignas(64) Flag flags[block];
        int32_t below = 0;
        for (int at = 0; at < length; ++at) {
            below += part[at] < low;
            flags[at] = (part[at] >= low) & (part[at] <= high);
        }
        const int64_t found = count_flags(flags, length);
        pack<T>(flags, length, Stored<T>{reinterpret_cast<const char*>(part)}, values + total.inside, found);
        if (positions) pack_positions(flags, length, first + start, positions + total.inside, found);
        total.below += below;
        total.inside += found;
    }
    return total;
}

template <typename T>
void extremes(const T* items, int64_t count, T* least, T* greatest) {
    T low = *least, high = *greatest;
    for (int64_t at = 0; at < count; ++at) {
        low = items[at] < low ? items[at] : low;
        high = items[at] > high ? items[at] : high;
    }
    *least = low;
    *greatest = high;
}

template <typename Key>
void slide(Key* sorted, int64_t width, const Key* leaving, const Key* entering) {
    typedef Key Keys __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Key)), may_alias));
    Keys* const window = reinterpret_cast<Keys*>(sorted);
    const Keys out = *reinterpret_cast<const Keys*>(leaving), in = *reinterpret_cast<const Keys*>(entering);
    Keys here = window[0], floor = here < in ? here : in;
    for (int64_t at = 0; at + 1 < width; ++at) {
        const Keys next = window[at + 1], kept = here < out ? here : next, lesser = kept < in ? kept : in;
        window[at] = floor > lesser ? floor : lesser;
        floor = kept;
        here = next;
    }
    window[width - 1] = floor > in ? floor : in;
}

}  // namespace
}  // namespace jitfuse::routines
