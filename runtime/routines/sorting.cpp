// Sorting and partitioning rows, of which the result may be only a slice. The options are the slice's start, and whether
// the sort is stable. A row in which a tie could show goes whole to NumPy's own routine.
#include <numeric>

#include "selection.hpp"

namespace jitfuse::routines {

namespace {

PyArray_ArrFuncs* functions[NPY_NTYPES_LEGACY];

NPY_SORTKIND kind_of(bool is_stable) { return is_stable ? NPY_STABLESORT : NPY_QUICKSORT; }

// The slice of a row's values, or false.
template <typename T>
bool values_by_selection(Selection<T>& selection, int64_t start, const Tensor& result, char* out) {
    if (!selection.collect(start, start + result.length() - 1)) return false;
    if constexpr (std::is_floating_point_v<T>) {
        bool has_zero[2] = {};
        for (int64_t at = 0; at < selection.kept(); ++at) {
            if (const T value = selection.values()[at]; value == 0) has_zero[std::signbit(value)] = true;
        }
        if (has_zero[0] && has_zero[1]) return false;
    }
    selection.sort();
    for (int64_t at = 0; at < result.length(); ++at) item_at<T>(out, at, result.strides[0]) = selection.at_rank(start + at);
    return true;
}

// The slice of a row's positions, or false.
template <typename T>
bool positions_by_selection(Selection<T>& selection, int type, int64_t start, bool is_stable, const Tensor& result, char* out) {
    const int64_t last = start + result.length() - 1;
    if ((!is_stable && selection.expects_ties(start, last)) || !selection.collect(start, last)) return false;
    const int64_t first = start - selection.below(), end = first + result.length(), kept = selection.kept();
    if (end > kept) return false;
    Buffer<int64_t> order(kept);
    argsort_items(type, selection.values(), order.data(), kept, is_stable);
    for (int64_t at = std::max<int64_t>(first, 1); !is_stable && at <= std::min(end, kept - 1); ++at) {
        if (selection.values()[order[at - 1]] == selection.values()[order[at]]) return false;
    }
    for (int64_t at = first; at < end; ++at) item_at<int64_t>(out, at - first, result.strides[0]) = selection.positions()[order[at]];
    return true;
}

// Does each row by selection if its slice is short enough, and calls `otherwise(row)` where that fails. False if it is not.
template <typename Otherwise>
bool by_selection(const Call& call, bool gives_positions, bool is_stable, const Otherwise& otherwise) {
    const Tensor &source = call.tensors[0], &result = call.tensors[1];
    if (source.length() < shortest_sampled_row || 3 * result.length() > source.length()) return false;
    return with_common_type(source, [&](auto type) {
        using T = decltype(type);
        with_selections<T>(call, gives_positions, [&](Selection<T>& selection, int64_t begin, int64_t end) {
            const DenseRows rows(source);
            call.each_row(begin, end, [&](const Row& row) {
                selection.start(rows.read<T>(row.data[0]));
                const bool is_done = gives_positions
                    ? positions_by_selection(selection, source.type, call.options[0], is_stable, result, row.data[1])
                    : values_by_selection(selection, call.options[0], result, row.data[1]);
                if (!is_done) otherwise(row);
            });
        });
    });
}

// Gives a routine room for the whole result of a row, and then keeps the slice.
class WholeRows {
public:
    explicit WholeRows(const Call& call)
        : result_(call.tensors[1]), start_(call.options[0]), count_(call.tensors[0].length()),
          is_direct_(result_.length() == count_ && result_.strides[0] == result_.itemsize), room_(is_direct_ ? 0 : count_ * result_.itemsize) {}

    template <typename Fill>
    void fill(char* out, const Fill& fill) const {
        fill(is_direct_ ? out : room_.data());
        if (!is_direct_) copy_items(out, result_.strides[0], &room_[start_ * result_.itemsize], result_.itemsize, result_.length(), result_.itemsize);
    }

private:
    const Tensor& result_;
    const int64_t start_, count_;
    const bool is_direct_;
    Buffer<char> room_;
};

class RowSorter {
public:
    RowSorter(const Call& call, bool gives_positions) : call_(call), gives_positions_(gives_positions), sources_(call.tensors[0]), results_(call) {}

    void operator()(const Row& row) const {
        const Tensor& source = call_.tensors[0];
        const bool is_stable = call_.options[1];
        results_.fill(row.data[1], [&](char* out) {
            if (gives_positions_) return argsort_items(source.type, sources_.read<char>(row.data[0]), reinterpret_cast<int64_t*>(out), source.length(), is_stable);
            copy_items(out, source.itemsize, row.data[0], source.strides[0], source.length(), source.itemsize);
            sort_items(source.type, out, source.length(), is_stable);
        });
    }

    // As `operator()`, on several threads, or false.
    bool in_buckets(const Row& row) const {
        const Tensor& source = call_.tensors[0];
        const char* const items = sources_.read<char>(row.data[0]);
        bool is_done = false;
        results_.fill(row.data[1], [&](char* out) {
            is_done = gives_positions_ ? argsort_in_buckets(source, items, reinterpret_cast<int64_t*>(out), call_.options[1] ? Ties::stable : Ties::as_numpy)
                                       : sort_in_buckets(source, items, out);
        });
        return is_done;
    }

private:
    const Call& call_;
    const bool gives_positions_;
    DenseRows sources_;
    WholeRows results_;
};

void sort_rows(const Call& call, bool gives_positions) {
    if (!call.tensors[1].length()) return;
    if (by_selection(call, gives_positions, call.options[1], [&](const Row& row) { RowSorter(call, gives_positions)(row); })) return;
    int64_t done = 0;
    if (4 * call.rows <= sorting_parts(call.tensors[0].length())) {
        for (const RowSorter sorter(call, gives_positions); done < call.rows && sorter.in_buckets(call.row_at(done));) ++done;
    }
    share(call.rows - done, sort_ns(call.tensors[0].length()), [&](int64_t begin, int64_t end) {
        call.each_row(done + begin, done + end, RowSorter(call, gives_positions));
    });
}

// NumPy exports its partition only for array objects. Those take the GIL for a moment, and so the plan's own thread.
// The work gives false if it lacks memory. It must hold no Python object that has a destructor, since a daemon thread
// that asks for the GIL at exit is unwound without it.
template <typename Work>
void with_gil(const Work& work) {
    bool is_done = false;
    auto task = [&] {
        const PyGILState_STATE state = PyGILState_Ensure();
        is_done = work();
        PyErr_Clear();
        PyGILState_Release(state);
    };
    stack::run_on_own(stack::Task(&task));
    if (!is_done) throw std::bad_alloc();
}

PyArrayObject* vector_of(int type, const void* items, npy_intp count) {
    return as_array(PyArray_SimpleNewFromData(1, &count, type, const_cast<void*>(items)));
}

bool partition_by_numpy(const Call& call, bool gives_positions) {
    const Tensor &source = call.tensors[0], &result = call.tensors[1];
    const auto array_of = [&](const Tensor& tensor, int flags) {
        npy_intp shape[most_axes + 1], strides[most_axes + 1];
        *std::copy_n(call.batch, call.batch_ndim, shape) = tensor.length();
        *std::copy_n(tensor.batch_strides, call.batch_ndim, strides) = tensor.strides[0];
        return as_array(PyArray_New(&PyArray_Type, call.batch_ndim + 1, shape, tensor.type, strides, tensor.data, 0, flags, nullptr));
    };
    PyArrayObject* const kth = vector_of(NPY_INT64, call.options + 1, call.option_count - 1);
    PyArrayObject *const in = array_of(source, 0), *const out = array_of(result, NPY_ARRAY_WRITEABLE), *whole = nullptr;
    bool is_done = kth && in && out;
    if (is_done && !gives_positions && result.length() == source.length()) {
        is_done = !PyArray_CopyInto(out, in) && !PyArray_Partition(out, kth, -1, NPY_INTROSELECT);
    } else if (is_done) {
        whole = as_array(gives_positions ? PyArray_ArgPartition(in, kth, -1, NPY_INTROSELECT) : PyArray_NewCopy(in, NPY_CORDER));
        is_done = whole && (gives_positions || !PyArray_Partition(whole, kth, -1, NPY_INTROSELECT));
    }
    if (const char* from = is_done && whole ? PyArray_BYTES(whole) + call.options[0] * result.itemsize : nullptr) {
        call.each_row(0, call.rows, [&](const Row& row) {
            copy_items(row.data[1], result.strides[0], from, result.itemsize, result.length(), result.itemsize);
            from += source.length() * result.itemsize;
        });
    }
    for (PyArrayObject* array : {kth, in, out, whole}) Py_XDECREF(array);
    return is_done;
}

// The options after the slice's start are the ranks to partition at. A slice that is not the whole has only such ranks.
void partition_rows(const Call& call, bool gives_positions) {
    if (!call.tensors[1].length()) return;
    std::atomic<bool> has_tie{false};
    if (by_selection(call, gives_positions, false, [&](const Row&) { has_tie = true; }) && !has_tie) return;
    with_gil([&] { return partition_by_numpy(call, gives_positions); });
}

}  // namespace

bool find_sorts() {
    bool has_all = true;
    for (int type = 0; type < NPY_NTYPES_LEGACY; ++type) {
        if (!PyTypeNum_ISNUMBER(type)) continue;
        const py::object dtype = own(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type)));
        functions[type] = PyDataType_GetArrFuncs(reinterpret_cast<PyArray_Descr*>(dtype.ptr()));
        for (bool is_stable : {false, true}) has_all &= functions[type]->sort[kind_of(is_stable)] && functions[type]->argsort[kind_of(is_stable)];
    }
    return has_all;
}

void sort_items(int type, void* items, int64_t count, bool is_stable) {
    if (count > 1 && functions[type]->sort[kind_of(is_stable)](items, count, nullptr) < 0) throw std::bad_alloc();
}

void argsort_items(int type, const void* items, int64_t* order, int64_t count, bool is_stable) {
    std::iota(order, order + count, 0);
    const auto positions = reinterpret_cast<npy_intp*>(order);  // on macOS, another type of the same size
    if (count > 1 && functions[type]->argsort[kind_of(is_stable)](const_cast<void*>(items), positions, count, nullptr) < 0) throw std::bad_alloc();
}

void partition_items(int type, void* items, int64_t count, const int64_t* ranks, int64_t rank_count) {
    with_gil([&] {
        PyArrayObject *const row = vector_of(type, items, count), *const kth = vector_of(NPY_INT64, ranks, rank_count);
        const bool is_done = row && kth && !PyArray_Partition(row, kth, -1, NPY_INTROSELECT);
        Py_XDECREF(row);
        Py_XDECREF(kth);
        return is_done;
    });
}

void sort(const Call& call) { sort_rows(call, false); }
void argsort(const Call& call) { sort_rows(call, true); }
void partition(const Call& call) { partition_rows(call, false); }
void argpartition(const Call& call) { partition_rows(call, true); }

}  // namespace jitfuse::routines
