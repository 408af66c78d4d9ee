// The stream's words are made in blocks, and each that a ziggurat accepts at once becomes an item with no branch on its
// sign. NumPy's own function draws the one item in fifty that takes more, and every item of another bit generator.
#include "pcg64.hpp"

#include <numpy/random/bitgen.h>

#include <algorithm>
#include <array>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "../cpu.hpp"
#include "generators.hpp"

namespace jitfuse::pcg64 {

namespace {

using Wide = unsigned __int128;
using Distribution = double (*)(bitgen_t*);
using Fill = int64_t (*)(bitgen_t* bits, double shift, double scale, int64_t count, double* out);

constexpr Wide multiplier = Wide{0x2360ED051FC65DA4} << 64 | 0x4385DF649FCCF645;
constexpr int64_t block_words = 512, items_without_gil = 4096;

// As NumPy's `pcg64_random_t`, whose address is the first field of the bit generator's state.
struct [[gnu::packed]] Stream {
    Wide state, increment;
};

uint64_t (*next_word)(void*);  // by which a PCG64 is known

uint64_t output(Wide state) {
    const auto high = static_cast<uint64_t>(state >> 64), folded = high ^ static_cast<uint64_t>(state);
    return folded >> (high >> 58) | folded << (-(high >> 58) & 63);
}

// Two steps at a time halve the latency.
void make_words(Stream& stream, uint64_t* words, int64_t count) {
    const Wide increment = stream.increment, two_increments = increment * multiplier + increment;
    Wide state = stream.state;
    for (; count >= 2; count -= 2) {
        *words++ = output(state * multiplier + increment);
        *words++ = output(state = state * (multiplier * multiplier) + two_increments);
    }
    if (count) *words = output(state = state * multiplier + increment);
    stream.state = state;
}

#ifdef __x86_64__

typedef uint64_t Words __attribute__((vector_size(64), aligned(8)));

[[gnu::target("avx512f,avx512dq")]] inline Words low_halves_times(Words a, Words b) {
    return Words(_mm512_maskz_mul_epu32(0xFF, __m512i(a), __m512i(b)));
}

// Each lane takes eight steps at a time. Returns how many words it has made.
[[gnu::target("avx512f,avx512dq")]] int64_t make_words_in_vectors(Stream& stream, uint64_t* words, int64_t count) {
    Words low{}, high{};
    Wide state = stream.state, factor = 1;
    for (int lane = 0; lane < 8; ++lane, factor *= multiplier) {
        state = state * multiplier + stream.increment;
        low[lane] = static_cast<uint64_t>(state), high[lane] = static_cast<uint64_t>(state >> 64);
    }
    const Wide addend = state - stream.state * factor;
    const Words factor_low = Words{} + static_cast<uint64_t>(factor), addend_low = Words{} + static_cast<uint64_t>(addend);
    for (int64_t made = 8;; made += 8) {
        const Words folded = high ^ low, turn = high >> 58, rotated = folded >> turn | folded << (-turn & 63);
        std::memcpy(words + made - 8, &rotated, sizeof rotated);
        if (made + 8 > count) return stream.state = Wide{high[7]} << 64 | low[7], made;
        const Words middle = low_halves_times(low >> 32, factor_low) + (low_halves_times(low, factor_low) >> 32);
        const Words other = low_halves_times(low, factor_low >> 32) + (middle & 0xFFFFFFFF);
        const Words carried = low_halves_times(low >> 32, factor_low >> 32) + (middle >> 32) + (other >> 32);
        const Words added = carried + low * static_cast<uint64_t>(factor >> 64) + static_cast<uint64_t>(addend >> 64);
        low = low * factor_low + addend_low;
        high = high * factor_low + (added - Words(low < addend_low));
    }
}

#endif

// A block of the stream, as a bit generator that goes on with the stream itself. It is never longer than the items that
// are still wanted, and each item takes a word or more, so all its words get used.
struct Block {
    Stream& stream;
    const uint64_t *next = nullptr, *end = nullptr;

    void refill(uint64_t* words, int64_t count) {
        int64_t made = 0;
#ifdef __x86_64__
        static const bool has_vectors = cpu::vector_bytes() == 64;
        if (has_vectors && count >= 32) made = make_words_in_vectors(stream, words, count);
#endif
        make_words(stream, words + made, count - made);
        next = words, end = words + count;
    }

    static uint64_t word(void* state) {
        Block& block = *static_cast<Block*>(state);
        if (block.next < block.end) return *block.next++;
        return output(block.stream.state = block.stream.state * multiplier + block.stream.increment);
    }

    static double fraction(uint64_t word) { return static_cast<int64_t>(word >> 11) * 0x1p-53; }
    static double next_fraction(void* state) { return fraction(word(state)); }
};

struct Uniform {
    static double by_numpy(bitgen_t* bits) { return bits->next_double(bits->state); }
    static bool accepts(uint64_t word, double& item) {
        item = Block::fraction(word);
        return true;
    }
};

// A word holds a layer, which for a normal includes the sign, and a magnitude.
template <int layer_shift, int layer_bits, int magnitude_bits>
struct Ziggurat {
    struct Layer {
        int64_t limit;  // of the magnitudes that are accepted at once
        double unit;
    };

    static inline Distribution by_numpy;
    static inline std::array<Layer, 1 << layer_bits> layers;

    static bool accepts(uint64_t word, double& item) {
        const Layer& layer = layers[word >> layer_shift & (layers.size() - 1)];
        const auto magnitude = static_cast<int64_t>(word << (64 - layer_shift - layer_bits - magnitude_bits) >> (64 - magnitude_bits));
        item = magnitude * layer.unit;
        return magnitude < layer.limit;
    }

    // Has NumPy draw from a chosen word, and returns whether it asked for no other.
    static bool probe(uint64_t layer, uint64_t magnitude, double& item) {
        struct Chosen {
            uint64_t first;
            int taken;
        } words{(magnitude << layer_bits | layer) << layer_shift, 0};
        bitgen_t bits{};
        bits.state = &words;
        bits.next_uint64 = [](void* state) {
            Chosen& own = *static_cast<Chosen*>(state);
            return own.taken++ ? uint64_t{2} << layer_shift : own.first;
        };
        bits.next_double = [](void* state) { return ++static_cast<Chosen*>(state)->taken, 0.5; };
        item = by_numpy(&bits);
        return words.taken == 1;
    }

    static void measure(uintptr_t function) {
        by_numpy = reinterpret_cast<Distribution>(function);
        for (uint64_t number = 0; number < layers.size(); ++number) {
            Layer layer{0, 0};
            for (int64_t step = int64_t{1} << (magnitude_bits - 1); step; step /= 2) {
                if (probe(number, layer.limit + step - 1, layer.unit)) layer.limit += step;
            }
            probe(number, 1, layer.unit);
            layers[number] = layer;
        }
    }
};

using Normal = Ziggurat<0, 9, 52>;
using Exponential = Ziggurat<3, 8, 53>;

template <typename Kind>
int64_t fill(bitgen_t* bits, double shift, double scale, int64_t count, double* out) {
    double* const end = out + count;
    if (bits->next_uint64 != next_word) {
        std::generate(out, end, [&] { return shift + scale * Kind::by_numpy(bits); });
        return count;
    }
    uint64_t words[block_words];
    Block block{**static_cast<Stream**>(bits->state)};
    bitgen_t from_block{&block, Block::word, nullptr, Block::next_fraction, Block::word};
    while (out < end) {
        block.refill(words, std::min<int64_t>(end - out, block_words));
        for (const uint64_t *word = block.next, *const last = block.end; word < last; ++out) {
            double item;
            if (__builtin_expect(Kind::accepts(*word, item), true)) {
                ++word;
            } else {
                block.next = word;
                item = Kind::by_numpy(&from_block);
                word = block.next;
            }
            *out = shift + scale * item;
        }
    }
    return count;
}

void learn(uintptr_t sample, uintptr_t normal, uintptr_t exponential) {
    Normal::measure(normal);
    Exponential::measure(exponential);
    next_word = reinterpret_cast<bitgen_t*>(sample)->next_uint64;
}

// All of it is C, so no signal's handler can run between the draw and the end of its step.
void fill_array(uintptr_t function, size_t offset, py::handle first, py::handle second, bool is_interval, const py::args& operands) {
    const auto number = [&](py::handle given) {
        return PyLong_Check(given.ptr()) ? operands[given.cast<size_t>()].cast<double>() : given.cast<double>();
    };
    const double shift = number(first), scale = is_interval ? number(second) - shift : number(second);
    PyObject *const generator = operands[0].ptr(), *const array = operands[operands.size() - 1].ptr();
    if (!PyArray_Check(array) || !PyArray_ISCARRAY(as_array(array)) || PyArray_TYPE(as_array(array)) != NPY_DOUBLE) {
        throw py::type_error("a draw fills a dense array of float64");
    }
    const int64_t count = PyArray_SIZE(as_array(array));
    GeneratorLocks locks;
    try {
        locks.take({generator});
    } catch (const py::error_already_set&) {
        locks.let_go();
        throw;
    }
    PyThreadState* const released = count >= items_without_gil ? PyEval_SaveThread() : nullptr;
    reinterpret_cast<Fill>(function)(reinterpret_cast<bitgen_t*>(reinterpret_cast<char*>(generator) + offset), shift, scale, count,
                                     static_cast<double*>(PyArray_DATA(as_array(array))));
    if (released) PyEval_RestoreThread(released);
    locks.let_go();
}

}  // namespace

void bind(py::module_& module) {
    py::dict addresses;
    addresses["fill_uniform"] = reinterpret_cast<uintptr_t>(&fill<Uniform>);
    addresses["fill_normal"] = reinterpret_cast<uintptr_t>(&fill<Normal>);
    addresses["fill_exponential"] = reinterpret_cast<uintptr_t>(&fill<Exponential>);
    module.attr("FILLS") = addresses;
    module.def("learn_pcg64", learn);
    module.def("fill_with_draws", fill_array);
}

}  // namespace jitfuse::pcg64
