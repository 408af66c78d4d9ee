#include "frozen.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "derived.hpp"

namespace jitfuse {

namespace {

constexpr size_t cache_line = 64;
const size_t page_bytes = sysconf(_SC_PAGESIZE);

// Anything smaller would waste most of a page, and is compared in a few nanoseconds.
bool has_own_pages(size_t size) { return size > page_bytes / 8; }

size_t rounded_up(size_t size, size_t unit) { return std::max<size_t>((size + unit - 1) / unit, 1) * unit; }

}  // namespace

Frozen::Frozen(const py::buffer& contents) {
    const py::buffer_info bytes = contents.request();
    if (!PyBuffer_IsContiguous(bytes.view(), 'C')) throw py::value_error("the contents must be contiguous");
    size_ = bytes.size * bytes.itemsize;
    const size_t unit = has_own_pages(size_) ? page_bytes : cache_line;
    memory_.reset(std::aligned_alloc(unit, rounded_up(size_, unit)));
    if (!memory_) throw std::bad_alloc();
    std::memcpy(memory_.get(), bytes.ptr, size_);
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
