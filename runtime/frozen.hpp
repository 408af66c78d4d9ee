// The owner of memory that never changes. NumPy refuses to make an array over it writeable.
#pragma once

#include "python.hpp"

namespace jitfuse {

class Frozen {
public:
    explicit Frozen(const py::buffer& contents);
    py::buffer_info buffer() const;

    // The owner of this array's memory, or null if it is not frozen.
    static PyObject* owner_of(PyObject* array);
    static inline PyTypeObject* type = nullptr;

private:
    struct Free {
        void operator()(void* memory) const { std::free(memory); }
    };
    py::ssize_t size_;
    std::unique_ptr<void, Free> memory_;
};

}  // namespace jitfuse
