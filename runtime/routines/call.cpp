#include "call.hpp"

#include "../cpu.hpp"
#include "routines.hpp"

namespace jitfuse::routines {

namespace {

template <int bytes>
void copy_each(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count) {
    for (int64_t at = 0; at < count; ++at) std::memcpy(to + at * to_stride, from + at * from_stride, bytes);
}

template <void (*routine)(const Call&)>
uintptr_t kernel_of() {
    const Kernel kernel = [](void** args, int64_t, int64_t) {
        try {
            if (const Call call(args); call.rows) routine(call);
            return 0;
        } catch (const std::bad_alloc&) {
            return int{out_of_memory};
        }
    };
    return reinterpret_cast<uintptr_t>(kernel);
}

// Runs a routine outside any plan. The arrays are its operands and its result, and their first axis is the batch.
void run_routine(uintptr_t kernel, const std::vector<py::object>& arrays, const std::vector<int64_t>& options) {
    std::vector<int64_t> pairs;
    const auto put = [&](auto... numbers) { (pairs.insert(pairs.end(), {0, static_cast<int64_t>(numbers)}), ...); };
    std::vector<void*> args(1);
    put(64, 0, 1, PyArray_DIM(as_array(arrays[0].ptr()), 0), arrays.size());
    for (const py::object& each : arrays) {
        PyArrayObject* const array = as_array(each.ptr());
        args.push_back(PyArray_DATA(array));
        put(0, PyArray_TYPE(array), PyArray_ITEMSIZE(array), PyArray_STRIDE(array, 0), PyArray_NDIM(array) - 1);
        for (int axis = 1; axis < PyArray_NDIM(array); ++axis) put(PyArray_DIM(array, axis), PyArray_STRIDE(array, axis));
    }
    put(options.size());
    for (int64_t option : options) put(option);
    args[0] = pairs.data();
    if (run_on_this_thread(reinterpret_cast<Kernel>(kernel), args.data())) throw std::bad_alloc();
}

}  // namespace

const VectorLoops* loops_of_at_most([[maybe_unused]] int64_t bytes) {
#ifdef __x86_64__
    static const int64_t widest = cpu::vector_bytes();
    if (std::min(bytes, widest) >= 64) return &vector_loops_64;
    if (std::min(bytes, widest) >= 32) return &vector_loops_32;
#endif
    return &vector_loops_16;
}

// The first argument lists numbers, each as a pair: 0 and itself, or the argument that points to it and 0.
Call::Call(void** args) {
    const int64_t* pair = static_cast<const int64_t*>(args[0]);
    const auto next = [&] {
        pair += 2;
        return pair[-2] ? *static_cast<const int64_t*>(args[pair[-2]]) : pair[-1];
    };
    loops = loops_of_at_most(next());
    ufunc = reinterpret_cast<PyObject*>(next());
    batch_ndim = next();
    for (int axis = 0; axis < batch_ndim; ++axis) rows *= batch[axis] = next();
    tensor_count = next();
    for (int at = 0; at < tensor_count; ++at) {
        Tensor& tensor = tensors[at];
        tensor.data = static_cast<char*>(args[1 + at]) + next();
        tensor.type = next();
        tensor.itemsize = next();
        for (int axis = 0; axis < batch_ndim; ++axis) tensor.batch_strides[axis] = next();
        tensor.ndim = next();
        for (int axis = 0; axis < 2; ++axis) {
            tensor.shape[axis] = axis < tensor.ndim ? next() : 1;
            tensor.strides[axis] = axis < tensor.ndim ? next() : 0;
        }
    }
    option_count = next();
    for (int at = 0; at < option_count; ++at) options[at] = next();
}

Row Call::row_at(int64_t number) const {
    Row row{};
    for (int at = 0; at < tensor_count; ++at) row.data[at] = tensors[at].data;
    for (int axis = batch_ndim - 1; number; number /= batch[axis--]) {
        for (int at = 0; at < tensor_count; ++at) row.data[at] += number % batch[axis] * tensors[at].batch_strides[axis];
    }
    return row;
}

void copy_items(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count, int itemsize) {
    if (to_stride == itemsize && from_stride == itemsize) return void(std::memcpy(to, from, count * itemsize));
    switch (itemsize) {
        case 1: return copy_each<1>(to, to_stride, from, from_stride, count);
        case 2: return copy_each<2>(to, to_stride, from, from_stride, count);
        case 4: return copy_each<4>(to, to_stride, from, from_stride, count);
        case 8: return copy_each<8>(to, to_stride, from, from_stride, count);
        default: return copy_each<16>(to, to_stride, from, from_stride, count);
    }
}

void bind(py::module_& module) {
    using namespace py::literals;
    module.def("selected", selected);
    module.def("run_routine", run_routine);
    module.attr("HAS_SORTS") = find_sorts();
    module.attr("ROUTINES") = py::dict(
        "argpartition"_a = kernel_of<argpartition>(), "argsort"_a = kernel_of<argsort>(), "compact"_a = kernel_of<compact>(),
        "compress"_a = kernel_of<compress>(), "csc_product"_a = kernel_of<csc_product>(), "csr_product"_a = kernel_of<csr_product>(),
        "csr_diagonal"_a = kernel_of<csr_diagonal>(), "dia_product"_a = kernel_of<dia_product>(), "expand"_a = kernel_of<expand>(),
        "isin"_a = kernel_of<isin>(), "lapack"_a = kernel_of<lapack>(), "memo"_a = kernel_of<memo>(),
        "partition"_a = kernel_of<partition>(), "reduceat"_a = kernel_of<reduceat>(), "select"_a = kernel_of<select>(),
        "sort"_a = kernel_of<sort>(), "transform"_a = kernel_of<transform>(), "unique"_a = kernel_of<unique>(),
        "rolling"_a = kernel_of<rolling>(), "exponential"_a = kernel_of<exponential>(), "fill"_a = kernel_of<fill>());
}

}  // namespace jitfuse::routines
