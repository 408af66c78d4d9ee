#include "loans.hpp"

#include <algorithm>

#include "../copies.hpp"

namespace jitfuse::cuda::foreign {

namespace {

py::object object_of(PyArrayObject* array) { return py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(array)); }

// Whether its items fill its memory, in some order of its axes.
bool is_compact(PyArrayObject* array) {
    if (PyArray_IS_C_CONTIGUOUS(array) || PyArray_IS_F_CONTIGUOUS(array)) return true;
    std::vector<std::pair<npy_intp, npy_intp>> axes;
    for (int axis = 0; axis < PyArray_NDIM(array); ++axis) axes.emplace_back(PyArray_STRIDE(array, axis), PyArray_DIM(array, axis));
    std::sort(axes.begin(), axes.end());
    npy_intp bytes = PyArray_ITEMSIZE(array);
    for (const auto& [stride, extent] : axes) {
        if (extent != 1 && stride != std::exchange(bytes, bytes * extent)) return false;
    }
    return true;
}

void copy_to_host(void* to, Address from, size_t bytes) {
    const InContext context;
    ++Loans::transfers;
    download_bytes(to, from, bytes);
}

void copy_to_device(Address to, const void* from, size_t bytes) {
    const InContext context;
    ++Loans::transfers;
    upload_bytes(to, from, bytes);
}

// A loop can write to arrays that overlap only if they are views of one array, so they get such a base if they can.
py::object base_for(const std::vector<DeviceArray>& arrays, const Twin& twin, const py::object& holder) {
    Layout whole = {};
    whole.dtype = arrays[0].layout.dtype;
    const auto is_alike = [&](const DeviceArray& array) { return array.layout.dtype.is(whole.dtype); };
    if (arrays.size() == 1 || !std::all_of(arrays.begin(), arrays.end(), is_alike)) return holder;
    whole.strides = {PyDataType_ELSIZE(whole.descr())};
    whole.shape = {static_cast<npy_intp>(twin.bytes) / whole.strides[0]};
    return whole.view(twin.host, holder, true);
}

}  // namespace

PyArrayObject* root_of(PyArrayObject* array) {
    constexpr int most_bases = 32;
    py::object link = object_of(array);
    for (int i = 0; i < most_bases && PyArray_BASE(array) && !link.is_none(); ++i) {
        link = py::getattr(link, "base", py::none());  // `as_strided` puts an object of its own between two arrays
        if (PyArray_Check(link.ptr())) array = as_array(link.ptr());
    }
    return array;
}

std::vector<py::object> Loans::lend(std::shared_ptr<Library> library, const std::vector<DeviceArray>& arrays) {
    library_ = std::move(library);
    std::vector<py::object> lent(arrays.size());
    std::vector<size_t> order;
    for (size_t i = 0; i < arrays.size(); ++i) {
        if (arrays[i].low != arrays[i].high) order.push_back(i);
        else lent[i] = arrays[i].layout.array();
    }
    std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return arrays[a].low < arrays[b].low; });
    for (auto first = order.begin(), last = first; first != order.end();) {
        std::vector<DeviceArray> overlapping;
        Address high = arrays[*first].high;
        for (; last != order.end() && arrays[*last].low < high; ++last) high = std::max(high, overlapping.emplace_back(arrays[*last]).high);
        Loan& loan = add_loan(std::move(overlapping), high);
        const py::object base = base_for(loan.arrays, loan.twin, loan.holder);
        for (; first != last; ++first) {
            lent[*first] = arrays[*first].layout.view(loan.twin.host + (arrays[*first].address - loan.twin.device), base, true);
        }
    }
    if ((side_stream_ = library_->side_stream())) order_streams(side_stream_, main_stream);
    return lent;
}

Loans::Loan& Loans::add_loan(std::vector<DeviceArray> overlapping, Address high) {
    const Address low = overlapping[0].low;
    const size_t offset = low % Vacant::alignment;
    const Vacant vacant(offset + (high - low));
    const Twin twin{vacant.start() + offset, high - low, low, {}, {false, true}};
    return loans_.emplace(twin.host, Loan{twin, vacant.owner, vacant, std::move(overlapping)}).first->second;
}

Loans::Loan* Loans::loan_at(const char* address) {
    const auto next = loans_.upper_bound(address);
    if (next == loans_.begin()) return nullptr;
    Loan& loan = std::prev(next)->second;
    return address < loan.twin.host + loan.twin.bytes ? &loan : nullptr;
}

Twin* Loans::twin_at(const char* address) {
    Loan* const loan = is_home_ ? nullptr : loan_at(address);
    return loan ? &loan->twin : nullptr;
}

std::optional<Loans::Loan> Loans::reserved_like(PyArrayObject* array) {
    auto [made, address] = library_->empty_like(array);
    if (made.is_none()) return std::nullopt;
    if (side_stream_) order_streams(side_stream_, main_stream);  // the memory may have been freed since the call began
    const size_t bytes = PyArray_NBYTES(array);
    Loan loan{{PyArray_BYTES(array), bytes, address, {}, {false, true}}, object_of(array), std::nullopt, {}};
    loan.arrays.push_back({std::move(made), address, {}, address, address + bytes});
    return loan;
}

Address Loans::reserve(PyArrayObject* result) {
    const bool is_scalar = !PyArray_NDIM(result);  // most likely, and Python reads those on the host
    std::optional<Loan> loan = is_scalar ? std::nullopt : reserved_like(result);
    return loan ? reserved_.emplace(loan->twin.host, std::move(*loan)).first->second.twin.device : 0;
}

void Loans::keep(PyArrayObject* result) { loans_.insert(reserved_.extract(PyArray_BYTES(result))); }

void Loans::download(Loan& loan) {
    Twin& twin = loan.twin;
    if (!twin.sides.host) copy_to_host(twin.host, twin.device, twin.bytes);
    twin.sides.host = twin.has_pages = true;
}

void Loans::bring_home() {
    if (is_home_) return;
    for (auto& [host, loan] : loans_) {
        download(loan);
        loan.snapshot.reset(new char[loan.twin.bytes]);
        std::memcpy(loan.snapshot.get(), host, loan.twin.bytes);
    }
    is_home_ = true;
}

void Loans::before_python() {
    if (running && !is_home_) running->hand_over();
    bring_home();
}

bool Loans::is_stale(PyArrayObject* array) { return PyArray_SIZE(array) && twin_at(PyArray_BYTES(array)); }

void Loans::fetch(PyArrayObject* array) {
    if (!is_stale(array)) return;
    if (running) return before_python();
    Twin& twin = *twin_at(PyArray_BYTES(array));
    const auto [low, high] = span(array);
    if (!twin.sides.host) copy_to_host(const_cast<char*>(low), twin.device + (low - twin.host), high - low);
    twin.has_pages |= PyArray_SIZE(array) > 1;  // the page of one item is cheaper to keep than to fault in again
}

void Loans::upload_changes() {
    if (!is_home_) return;
    for (auto& [host, loan] : loans_) {
        const Twin& twin = loan.twin;
        const char* const before = loan.snapshot.get();
        if (!before || !std::memcmp(before, host, twin.bytes)) continue;
        // What Python has left alone may be someone else's, who may have changed it.
        size_t first = 0, last = twin.bytes;
        while (host[first] == before[first]) ++first;
        while (host[last - 1] == before[last - 1]) --last;
        const std::unique_ptr<char[]> merged(new char[last - first]);
        copy_to_host(merged.get(), twin.device + first, last - first);
        for (size_t i = first; i < last; ++i) merged[i - first] = host[i] == before[i] ? merged[i - first] : host[i];
        copy_to_device(twin.device + first, merged.get(), last - first);
        loan.snapshot.reset();
    }
}

Loans::Loan* Loans::uploaded(PyArrayObject* array) {
    std::optional<Loan> loan = is_compact(array) ? reserved_like(array) : std::nullopt;
    if (!loan) return nullptr;
    copy_to_device(loan->twin.device, loan->twin.host, loan->twin.bytes);
    loan->twin.sides = {};
    return &loans_.emplace(loan->twin.host, std::move(*loan)).first->second;
}

py::object Loans::handed_back(PyArrayObject* array) {
    const auto unless_none = [&](py::object made) { return made.is_none() ? object_of(array) : made; };
    if (!PyArray_SIZE(array)) return unless_none(library_->empty_like(array).first);
    const auto [low, high] = span(array);
    Loan* loan = loan_at(low);
    if (!loan) loan = uploaded(root_of(array));
    if (loan && loan->holder.ptr() == reinterpret_cast<PyObject*>(array)) return loan->arrays[0].object;
    if (loan && loan->twin.host <= low && high <= loan->twin.host + loan->twin.bytes) {
        const auto on_device = [&](const char* address) { return loan->twin.device + (address - loan->twin.host); };
        const auto holds = [first = on_device(low), last = on_device(high)](const DeviceArray& a) { return a.low <= first && last <= a.high; };
        const DeviceArray& base = *std::find_if(loan->arrays.begin(), loan->arrays.end() - 1, holds);
        if (side_stream_) order_streams(main_stream, side_stream_);  // a library may have to copy
        if (py::object view = library_->view(base.object, on_device(PyArray_BYTES(array)), array); !view.is_none()) return view;
    }
    fetch(array);
    loan = uploaded(as_array(own(PyArray_NewCopy(array, NPY_CORDER)).ptr()));
    return loan ? loan->arrays[0].object : object_of(array);
}

void Loans::end() {
    for (auto& [host, loan] : loans_) {
        const Py_ssize_t own_references = loan.vacant ? 2 : 1;
        if (loan.holder.ref_count() > own_references) download(loan);
        if (loan.vacant && loan.twin.has_pages) loan.vacant->note_pages();
    }
    if (side_stream_) order_streams(main_stream, side_stream_);
}

}  // namespace jitfuse::cuda::foreign
