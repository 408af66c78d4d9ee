#include "frozen.hpp"

#include <cstring>

#include "derived.hpp"

namespace jitfuse {

Frozen::Frozen(const py::buffer& contents) {
    constexpr size_t cache_line = 64;
    const py::buffer_info bytes = contents.request();
    if (!PyBuffer_IsContiguous(bytes.view(), 'C')) throw py::value_error("the contents must be contiguous");
    size_ = bytes.size * bytes.itemsize;
    memory_.reset(std::aligned_alloc(cache_line, (size_ / cache_line + 1) * cache_line));
    if (!memory_) throw std::bad_alloc();
    std::memcpy(memory_.get(), bytes.ptr, size_);
}

Frozen::~Frozen() { derived::forget(*this); }

py::buffer_info Frozen::buffer() const { return {static_cast<const uint8_t*>(memory_.get()), size_}; }

PyObject* Frozen::owner_of(PyObject* object) {
    while (object && PyArray_Check(object)) object = PyArray_BASE(as_array(object));
    return object && Py_IS_TYPE(object, type) ? object : nullptr;
}

}  // namespace jitfuse
