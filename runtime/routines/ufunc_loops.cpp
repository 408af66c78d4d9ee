// The routines that call the inner loop of one of NumPy's ufuncs: `reduceat`, Fourier transforms, and LAPACK.
#include <cerrno>
#include <cfenv>
#include <cmath>

#include "call.hpp"

#define NO_IMPORT_UFUNC
#include <numpy/ufuncobject.h>

namespace jitfuse::routines {

namespace {

// The loop for some dtypes. The compiler has seen that there is one.
class UfuncLoop {
public:
    UfuncLoop(const Call& call, const int* types) {
        const auto& ufunc = *reinterpret_cast<PyUFuncObject*>(call.ufunc);
        int number = 0;
        while (number + 1 < ufunc.ntypes && !std::equal(types, types + ufunc.nargs, ufunc.types + number * ufunc.nargs)) ++number;
        function_ = ufunc.functions[number];
        data_ = ufunc.data ? ufunc.data[number] : nullptr;
    }

    void operator()(char** args, const npy_intp* dimensions, const npy_intp* steps) const { function_(args, dimensions, steps, data_); }

private:
    PyUFuncGenericFunction function_;
    void* data_;
};

// A generalised ufunc on the call's tensors. The options are its core dimensions.
class Gufunc {
public:
    explicit Gufunc(const Call& call) : call_(call), loop_(call, types_of(call).data()) {
        npy_intp* next = steps_ + call.tensor_count;
        for (int at = 0; at < call.tensor_count; ++at) {
            steps_[at] = call.step(at);
            next = std::copy_n(call.tensors[at].strides, call.tensors[at].ndim, next);
        }
    }

    // A loop that gets no memory sets a Python error and returns, which only `errno` shows without the GIL.
    void operator()(Row first, int64_t count) const {
        npy_intp dimensions[1 + most_options] = {count};
        std::copy_n(call_.options, call_.option_count, dimensions + 1);
        errno = 0;
        loop_(first.data, dimensions, steps_);
        if (errno == ENOMEM) throw std::bad_alloc();
    }

private:
    static std::array<int, most_tensors> types_of(const Call& call) {
        std::array<int, most_tensors> types{};
        for (int at = 0; at < call.tensor_count; ++at) types[at] = call.tensors[at].type;
        return types;
    }

    const Call& call_;
    const UfuncLoop loop_;
    npy_intp steps_[3 * most_tensors];
};

// The first item of a result that LAPACK could not give is this NaN, as jitfuse/ir/native.py has it.
constexpr uint64_t failure_mark = 0x7FF8'0000'FA11'ED00;

// NumPy's loops raise the invalid flag if and only if some matrix has failed.
void run_lapack(const Call& call, const Gufunc& gufunc, const Row& first, int64_t count) {
    if (std::fetestexcept(FE_INVALID)) std::feclearexcept(FE_INVALID);
    gufunc(first, count);
    const bool has_failed = std::fetestexcept(FE_INVALID);
    const int result = reinterpret_cast<PyUFuncObject*>(call.ufunc)->nin;
    for (int64_t at = 0; at < count; ++at) {
        uint64_t& bits = item_at<uint64_t>(first.data[result], at, call.step(result));
        if (has_failed && count > 1) run_lapack(call, gufunc, call.after(first, at), 1);
        else if (has_failed || bits == failure_mark) bits = failure_mark + !has_failed;
    }
}

std::optional<SmallProblem> as_small_problem(const Call& call) {
    const Tensor& matrix = call.tensors[0];
    if (matrix.type != NPY_DOUBLE || matrix.length() > largest_small_matrix) return std::nullopt;
    const std::string_view name = reinterpret_cast<PyUFuncObject*>(call.ufunc)->name;
    const auto at = [&](int tensor) { return Matrices{nullptr, call.step(tensor), call.tensors[tensor].strides[0], call.tensors[tensor].strides[1]}; };
    const auto turned = [&](int tensor) { return Matrices{nullptr, call.step(tensor), call.tensors[tensor].strides[1], call.tensors[tensor].strides[0]}; };
    const int size = matrix.length();
    if (const int64_t columns = call.tensors[1].shape[1]; (name == "solve" || name == "solve1") && columns <= largest_small_matrix) {
        return SmallProblem{Factoring::solve, size, static_cast<int>(columns), at(0), at(1), at(2), {}};
    }
    if (name == "inv") return SmallProblem{Factoring::invert, size, size, at(0), {}, at(1), {}};
    if (name == "det") return SmallProblem{Factoring::determinant, size, 0, at(0), {}, at(1), {}};
    if (name == "slogdet") return SmallProblem{Factoring::log_determinant, size, 0, at(0), {}, at(1), at(2)};
    if (name == "cholesky_lo") return SmallProblem{Factoring::cholesky, size, 0, at(0), {}, at(1), {}};
    if (name == "cholesky_up") return SmallProblem{Factoring::cholesky, size, 0, turned(0), {}, turned(1), {}};
    return std::nullopt;
}

// Whether OpenBLAS uses its own threads on one such matrix. Two of ours would then wait for each other's.
bool has_own_threads(const Call& call) {
    const std::string_view name = reinterpret_cast<PyUFuncObject*>(call.ufunc)->name, kind = name.substr(0, 4);
    const int64_t largest = kind == "eigh" ? 25 : kind == "svd_" ? 32 : kind == "eigv" || kind == "svd" ? 48 : 99;
    return call.tensors[0].shape[0] * call.tensors[0].shape[1] > largest * largest;
}

void run_small(const Call& call, SmallProblem problem, const Row& first, int64_t count) {
    problem.matrix.data = first.data[0];
    problem.right.data = first.data[1];
    problem.result.data = first.data[problem.kind == Factoring::solve ? 2 : 1];
    problem.logarithm.data = first.data[2];
    const int64_t lanes = call.loops->bytes / sizeof(double);
    int64_t begin = 0, end = 0;  // of the doubtful ones in a row, which go to LAPACK together
    const auto flush = [&] {
        if (begin < end) run_lapack(call, Gufunc(call), call.after(first, begin), end - begin);
    };
    for (int64_t at = 0; at < count; at += lanes) {
        for (unsigned left = call.loops->factor(problem, at, std::min(lanes, count - at)); left; left &= left - 1, ++end) {
            if (const int64_t next = at + __builtin_ctz(left); next != end) flush(), begin = end = next;
        }
    }
    flush();
}

}  // namespace

void lapack(const Call& call) {
    for (int at = 0; at < call.tensor_count; ++at) {
        if (!call.tensors[at].shape[0] || !call.tensors[at].shape[1]) return;
    }
    const double rows = call.tensors[0].shape[0], columns = call.tensors[0].shape[1], cube = rows * columns * std::min(rows, columns);
    if (const std::optional<SmallProblem> problem = as_small_problem(call)) {
        return share(call.rows, 5 + cube / 8, [&](int64_t begin, int64_t end) {
            call.each_run(begin, end, [&](const Row& first, int64_t count) { run_small(call, *problem, first, count); });
        }, 8);
    }
    const Gufunc gufunc(call);
    share(call.rows, has_own_threads(call) ? 0 : 400 + cube, [&](int64_t begin, int64_t end) {
        call.each_run(begin, end, [&](const Row& first, int64_t count) { run_lapack(call, gufunc, first, count); });
    });
}

void transform(const Call& call) {
    const int64_t length = std::max(call.tensors[0].length(), call.tensors[2].length());
    if (!call.tensors[2].length()) return;
    const Gufunc gufunc(call);
    share(call.rows, 10 + 0.3 * length * (64 - __builtin_clzll(length)), [&](int64_t begin, int64_t end) { call.each_run(begin, end, gufunc); },
          call.rows >= 16 * team_size() ? 8 : 1);
}

// Threads share the stretches of all rows. The loop gets the rest of a stretch as NumPy's own reduction hands it over.
void reduceat(const Call& call) {
    const Tensor &source = call.tensors[0], &starts = call.tensors[1], &result = call.tensors[2];
    const int64_t length = source.length(), count = starts.length();
    if (!length || !count) return;
    const int types[] = {source.type, source.type, source.type};
    const UfuncLoop loop(call, types);
    const npy_intp steps[] = {0, source.strides[0], 0};
    share(call.rows * count, 5 + 0.3 * length / count, [&](int64_t begin, int64_t end) {
        int64_t at = begin % count, left = end - begin;
        call.each_row(begin / count, (end - 1) / count + 1, [&](const Row& row) {
            const auto start_at = [&](int64_t k) { return std::clamp<int64_t>(item_at<int64_t>(row.data[1], k, starts.strides[0]), 0, length - 1); };
            for (; at < count && left; ++at, --left) {
                const int64_t start = start_at(at);
                const npy_intp rest = (at + 1 < count ? start_at(at + 1) : length) - start - 1;
                char *const total = row.data[2] + at * result.strides[0], *const first = row.data[0] + start * source.strides[0];
                copy_items(total, 0, first, 0, 1, source.itemsize);
                char* args[] = {total, first + source.strides[0], total};
                if (rest > 0) loop(args, &rest, steps);
            }
            at = 0;
        });
    });
}

}  // namespace jitfuse::routines
