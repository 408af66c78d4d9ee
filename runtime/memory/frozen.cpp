#include "frozen.hpp"

#include <algorithm>
#include <cstring>

#include "../os/os.hpp"
#include "derived.hpp"

namespace jitfuse {

namespace {

constexpr size_t cache_line = 64, huge_page_bytes = size_t{2} << 20;
const size_t page_bytes = os::page_bytes();

// Anything smaller would waste most of a page, and is compared in a few nanoseconds.
bool has_own_pages(size_t size) { return size > page_bytes / 8; }

size_t rounded_up(size_t size, size_t unit) { return std::max<size_t>((size + unit - 1) / unit, 1) * unit; }

}  // namespace

Frozen::Frozen(const py::object& array) {
    if (!PyArray_Check(array.ptr())) throw py::type_error("only an array can be frozen");
    PyArrayObject* const source = as_array(array.ptr());
    size_ = PyArray_NBYTES(source);
    const size_t unit = has_own_pages(size_) ? page_bytes : cache_line, bytes = rounded_up(size_, unit);
    const bool is_huge = bytes >= huge_page_bytes;  // faults on small pages would take several times as long as the copy
    const std::align_val_t alignment{is_huge ? huge_page_bytes : unit};
    void* const memory = ::operator new(bytes, alignment);
    memory_ = {memory, Free{alignment}};
    if (is_huge) os::prefer_huge_pages(memory, bytes);
    Py_INCREF(PyArray_DESCR(source));
    const py::object copy = own(PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(source), PyArray_NDIM(source),
                                                     PyArray_DIMS(source), nullptr, memory, NPY_ARRAY_CARRAY, nullptr));
    if (PyArray_CopyInto(as_array(copy.ptr()), source)) throw py::error_already_set();
}

Frozen::~Frozen() { derived::forget(*this); }

uint64_t Frozen::version() {
    const bool is_unchanged = copy_ ? !std::memcmp(copy_.get(), memory_.get(), size_) : watch_ && !watch_->has_seen_write();
    if (!is_unchanged) start_version();
    return version_;
}

void Frozen::start_version() {
    ++version_;
    if (!copy_) {
        if (!watch_ && has_own_pages(size_)) watch_ = WriteWatch::over(memory_.get(), rounded_up(size_, page_bytes));
        if (watch_ && watch_->arm()) return;
        copy_.reset(new char[size_]);
    }
    std::memcpy(copy_.get(), memory_.get(), size_);
}

py::buffer_info Frozen::buffer() const { return {static_cast<const uint8_t*>(memory_.get()), size_}; }

PyObject* Frozen::owner_of(PyObject* object) {
    while (object && PyArray_Check(object)) object = PyArray_BASE(as_array(object));
    return object && Py_IS_TYPE(object, type) ? object : nullptr;
}

}  // namespace jitfuse
