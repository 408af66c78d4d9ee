// The inner loops of the routines that need vectors. `loops.cpp` is compiled once for each width of vector.
#pragma once

#include <cstdint>

namespace jitfuse::routines {

using Flag = uint8_t;  // any value but 0 is true

// Each of these reads `count` flags, and writes just as many items as are true: `found`.
struct PackLoops {
    int64_t (*count)(const Flag* flags, int64_t count);
    void (*items)(const Flag* flags, int64_t count, const void* items, int itemsize, void* out, int64_t found);
    void (*positions)(const Flag* flags, int64_t count, int64_t first, int64_t* out, int64_t found);
};

struct Bracketed {
    int64_t below, inside;
};

template <typename T>
struct OrderLoops {
    // Counts the items below `low`, and collects those from `low` to `high`. Their positions count from `first`, and
    // are collected too unless that is null.
    Bracketed (*bracket)(const T* items, int64_t count, T low, T high, T* values, int64_t* positions, int64_t first);
    void (*extremes)(const T* items, int64_t count, T* least, T* greatest);
};

// `sorted` holds `width` vectors, and so a sorted window in each lane. One key of each window gives way to another.
template <typename Key>
using Slide = void (*)(Key* sorted, int64_t width, const Key* leaving, const Key* entering);

enum class Factoring { solve, invert, determinant, log_determinant, cholesky };

// One operand or result of a run of small matrices, with its strides in bytes.
struct Matrices {
    char* data;
    int64_t step, row, column;
};

constexpr int largest_small_matrix = 16, most_lanes = 16;

struct SmallProblem {
    Factoring kind;
    int size, columns;  // of the matrix, and of the right-hand side
    Matrices matrix, right, result, logarithm;
};

struct VectorLoops {
    int bytes;  // of a vector
    PackLoops pack;
    OrderLoops<double> f64;
    OrderLoops<float> f32;
    OrderLoops<int64_t> i64;
    OrderLoops<int32_t> i32;
    Slide<int64_t> slide64;
    Slide<int32_t> slide32;
    // Does `count` float64 problems from number `first` on, at most a vector of them. It gives a bit for each that has
    // to go to LAPACK.
    unsigned (*factor)(const SmallProblem& problem, int64_t first, int count);
};

extern const VectorLoops vector_loops_16, vector_loops_32, vector_loops_64;

}  // namespace jitfuse::routines
