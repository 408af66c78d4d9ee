// The arguments of one run of a routine, and what the routines have in common.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <new>

#include "../memory/pool.hpp"
#include "../sharing.hpp"
#include "vector/loops.hpp"

namespace jitfuse::routines {

constexpr int most_axes = 64, most_tensors = 6, most_options = 8;

// An operand or a result. All have the same leading axes, the batch, and then up to two of their own. Strides count bytes.
struct Tensor {
    char* data;
    int type, itemsize, ndim;
    int64_t shape[2], strides[2], batch_strides[most_axes];

    int64_t length() const { return shape[0]; }
};

// The first item of each tensor in one row of the batch.
struct Row {
    char* data[most_tensors];
};

// jitfuse/lower/routines/native.py writes the arguments that this reads.
class Call {
public:
    explicit Call(void** args);

    const VectorLoops* loops;
    PyObject* ufunc;  // or null
    int tensor_count, batch_ndim, option_count;
    Tensor tensors[most_tensors];  // the operands, and then the results
    int64_t batch[most_axes], rows = 1, options[most_options];

    // The distance between a tensor's rows along the last axis of the batch, of which there is at least one.
    int64_t step(int tensor) const { return tensors[tensor].batch_strides[batch_ndim - 1]; }

    // Calls `work(first row, count)` for the stretches, each along the last axis of the batch, that make up these rows.
    template <typename Work>
    void each_run(int64_t begin, int64_t end, const Work& work) const {
        const int64_t last = batch[batch_ndim - 1];
        for (int64_t count; begin < end; begin += count) {
            count = batch_ndim == 1 ? end - begin : std::min(end - begin, last - begin % last);
            work(row_at(begin), count);
        }
    }

    template <typename Work>
    void each_row(int64_t begin, int64_t end, const Work& work) const {
        each_run(begin, end, [&](const Row& first, int64_t count) {
            for (int64_t at = 0; at < count; ++at) work(after(first, at));
        });
    }

    Row after(Row row, int64_t count) const {
        for (int at = 0; at < tensor_count; ++at) row.data[at] += count * step(at);
        return row;
    }

    Row row_at(int64_t number) const;
};

// Uninitialised items, which lie on the stack if they are few. Large ones come from the pool, and so rarely fault.
template <typename T>
class Buffer {
public:
    explicit Buffer(int64_t count) {
        const size_t bytes = count * sizeof(T);
        if (bytes <= sizeof stack_) return;
        if (bytes < pool::smallest_block) heap_.reset(new char[bytes + 63]);
        else pooled_.reset(pool::take(bytes));
        if (!heap_ && !pooled_) throw std::bad_alloc();
        items_ = heap_ ? heap_.get() + -reinterpret_cast<uintptr_t>(heap_.get()) % 64 : pooled_.get();
    }
    Buffer(const Buffer&) = delete;
    T* data() const { return static_cast<T*>(items_); }
    T& operator[](int64_t position) const { return data()[position]; }

private:
    alignas(64) char stack_[2048];
    std::unique_ptr<char[]> heap_;
    pool::Block pooled_;
    void* items_ = stack_;
};

template <typename T>
T& item_at(char* first, int64_t position, int64_t stride) {
    return *reinterpret_cast<T*>(first + position * stride);
}

void copy_items(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count, int itemsize);

// Reads the rows of a tensor with one axis of its own as consecutive items, by way of a copy if they are not.
class DenseRows {
public:
    explicit DenseRows(const Tensor& tensor) : tensor_(tensor), copy_(is_dense() ? 0 : tensor.length() * tensor.itemsize) {}

    template <typename T>
    const T* read(const char* row) const {
        if (!is_dense()) copy_items(copy_.data(), tensor_.itemsize, row, tensor_.strides[0], tensor_.length(), tensor_.itemsize);
        return reinterpret_cast<const T*>(is_dense() ? row : copy_.data());
    }

private:
    bool is_dense() const { return tensor_.strides[0] == tensor_.itemsize || tensor_.length() < 2; }

    const Tensor& tensor_;
    Buffer<char> copy_;
};

template <typename T>
const OrderLoops<T>& order_loops(const Call& call) {
    if constexpr (std::is_same_v<T, double>) return call.loops->f64;
    else if constexpr (std::is_same_v<T, float>) return call.loops->f32;
    else if constexpr (sizeof(T) == 8) return call.loops->i64;
    else return call.loops->i32;
}

// Calls `work` with a value of the tensor's type, and gives true, if that is float64, float32, int64 or int32.
template <typename Work>
bool with_common_type(const Tensor& tensor, const Work& work) {
    if (tensor.type == NPY_DOUBLE) work(double{});
    else if (tensor.type == NPY_FLOAT) work(float{});
    else if (PyTypeNum_ISSIGNED(tensor.type) && tensor.itemsize == 8) work(int64_t{});
    else if (PyTypeNum_ISSIGNED(tensor.type) && tensor.itemsize == 4) work(int32_t{});
    else return false;
    return true;
}

// NumPy's own sorts, for consecutive items. NaN sorts last.
void sort_items(int type, void* items, int64_t count, bool is_stable = false);
void argsort_items(int type, const void* items, int64_t* order, int64_t count, bool is_stable = false);
// For the thread that runs the plan alone, as it takes the GIL.
void partition_items(int type, void* items, int64_t count, const int64_t* ranks, int64_t rank_count);
// How many threads would share the sorting of one row.
int sorting_parts(int64_t count);
// These sort one of a tensor's rows on several threads, and give false if NumPy is to sort it whole after all.
enum class Ties { stable, in_any_order, as_numpy };
bool sort_in_buckets(const Tensor& source, const void* items, void* sorted);
bool argsort_in_buckets(const Tensor& source, const void* items, int64_t* order, Ties ties);
// Finds NumPy's sorts, and gives false if this NumPy has none to offer.
bool find_sorts();

const VectorLoops* loops_of_at_most(int64_t bytes);

// `array[mask]`, for Python.
py::object selected(const py::object& array, const py::object& mask);

void compact(const Call&);
void compress(const Call&);
void expand(const Call&);
void sort(const Call&);
void argsort(const Call&);
void partition(const Call&);
void argpartition(const Call&);
void select(const Call&);
bool select_in_windows(const Call&);  // false if the rows are no sliding windows
void unique(const Call&);
void isin(const Call&);
void reduceat(const Call&);
void transform(const Call&);
void lapack(const Call&);
void rolling(const Call&);
void exponential(const Call&);
void fill(const Call&);
void memo(const Call&);
void csr_product(const Call&);
void csc_product(const Call&);
void dia_product(const Call&);
void csr_diagonal(const Call&);

}  // namespace jitfuse::routines
