// Packing the items that flags select.
#pragma once

#if VECTOR_BYTES > 16
#include <immintrin.h>
#endif

#include "loops.hpp"

namespace jitfuse::routines {
namespace {

int64_t count_flags(const Flag* flags, int64_t count) {
    int64_t total = 0, at = 0;
#if VECTOR_BYTES > 16
    for (; at + 32 <= count; at += 32) {
        const __m256i block = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(flags + at));
        total += 32 - __builtin_popcount(_mm256_movemask_epi8(_mm256_cmpeq_epi8(block, _mm256_setzero_si256())));
    }
#endif
    for (; at < count; ++at) total += flags[at] != 0;
    return total;
}

template <typename T>
struct Stored {
    const char* items;
    T item(int64_t at) const {
        T value;
        __builtin_memcpy(&value, items + at * sizeof(T), sizeof(T));
        return value;
    }
#if VECTOR_BYTES == 64
    __m512i vector(int64_t at) const { return _mm512_loadu_si512(items + at * sizeof(T)); }
#elif VECTOR_BYTES == 32
    __m256i vector(int64_t at) const { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(items + at * sizeof(T))); }
#endif
};

struct Counted {
    int64_t first;
    int64_t item(int64_t at) const { return first + at; }
#if VECTOR_BYTES == 64
    __m512i vector(int64_t at) const { return _mm512_set1_epi64(first + at) + _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7); }
#elif VECTOR_BYTES == 32
    __m256i vector(int64_t at) const { return _mm256_set1_epi64x(first + at) + _mm256_setr_epi64x(0, 1, 2, 3); }
#endif
};

#if VECTOR_BYTES == 32
// For each set of lanes, the 4-byte words that they hold.
template <int lanes>
struct Permutations {
    alignas(32) int32_t words[1 << lanes][8] = {};
    constexpr Permutations() {
        for (int set = 0; set < 1 << lanes; ++set) {
            for (int word = 0, taken = 0; word < 8; ++word) {
                if (set >> (word * lanes / 8) & 1) words[set][taken++] = word;
            }
        }
    }
};
template <int lanes>
constexpr Permutations<lanes> permutations;
#endif

// Every store is of a whole vector or item, whatever the flags say, and so is made only while there is room for it.
template <typename T, typename Source>
void pack(const Flag* flags, int64_t count, Source source, void* destination, int64_t found) {
    char *out = static_cast<char*>(destination), *const end = out + found * sizeof(T);
    int64_t at = 0;
#if VECTOR_BYTES > 16
    if constexpr (sizeof(T) == 4 || sizeof(T) == 8) {
        constexpr int lanes = VECTOR_BYTES / sizeof(T);
        for (; at + 32 <= count && out != end; at += 32) {
            const __m256i block = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(flags + at));
            const uint32_t bits = ~_mm256_movemask_epi8(_mm256_cmpeq_epi8(block, _mm256_setzero_si256()));
            if (!bits) continue;
#if VECTOR_BYTES == 32
            if (end - out < static_cast<int64_t>((__builtin_popcount(bits) + lanes) * sizeof(T))) break;
#endif
            for (int lane = 0; lane < 32; lane += lanes) {
                const uint32_t set = bits >> lane & ((1u << lanes) - 1), taken = __builtin_popcount(set);
                const auto items = source.vector(at + lane);
#if VECTOR_BYTES == 64
                if constexpr (lanes == 8) _mm512_mask_storeu_epi64(out, (1u << taken) - 1, _mm512_maskz_compress_epi64(set, items));
                else _mm512_mask_storeu_epi32(out, (1u << taken) - 1, _mm512_maskz_compress_epi32(set, items));
#else
                const __m256i words = _mm256_load_si256(reinterpret_cast<const __m256i*>(permutations<lanes>.words[set]));
                _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_permutevar8x32_epi32(items, words));
#endif
                out += taken * sizeof(T);
            }
        }
    }
#endif
    const auto take = [&] {
        const T item = source.item(at);
        __builtin_memcpy(out, &item, sizeof(T));
        out += (flags[at++] != 0) * sizeof(T);
    };
    while (at + 8 <= count && out != end) {
        uint64_t eight;
        __builtin_memcpy(&eight, flags + at, 8);
        if (!eight) at += 8;
        for (int turn = 0; eight && turn < 8 && out != end; ++turn) take();
    }
    while (at < count && out != end) take();
}

struct Pair {
    uint64_t halves[2];
};

void pack_items(const Flag* flags, int64_t count, const void* items, int itemsize, void* out, int64_t found) {
    const char* const bytes = static_cast<const char*>(items);
    switch (itemsize) {
        case 1: return pack<uint8_t>(flags, count, Stored<uint8_t>{bytes}, out, found);
        case 2: return pack<uint16_t>(flags, count, Stored<uint16_t>{bytes}, out, found);
        case 4: return pack<uint32_t>(flags, count, Stored<uint32_t>{bytes}, out, found);
        case 8: return pack<uint64_t>(flags, count, Stored<uint64_t>{bytes}, out, found);
        default: return pack<Pair>(flags, count, Stored<Pair>{bytes}, out, found);
    }
}

void pack_positions(const Flag* flags, int64_t count, int64_t first, int64_t* out, int64_t found) {
    pack<int64_t>(flags, count, Counted{first}, out, found);
}

}  // namespace
}  // namespace jitfuse::routines
