// The owner of memory that never changes. NumPy refuses to make an array over it writeable.
#pragma once

#include "python.hpp"

namespace jitfuse {

class Frozen {
public:
    explicit Frozen(const py::buffer& contents);
    ~Frozen();
    py::buffer_info buffer() const;
    size_t size() const { return size_; }

    std::vector<uint64_t> derived;  // the keys of the arrays made from this memory, oldest first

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
