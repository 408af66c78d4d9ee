// The owner of memory that is not meant to change. NumPy refuses to make an array over it writeable, but `np.add.at`
// and SciPy's LAPACK and BLAS wrappers write to it all the same.
#pragma once

#include <new>

#include "../python.hpp"
#include "write_watch.hpp"

namespace jitfuse {

class Frozen {
public:
    // Holds a copy of an array's items, in C order.
    explicit Frozen(const py::object& array);
    ~Frozen();
    py::buffer_info buffer() const;
    char* data() const { return static_cast<char*>(memory_.get()); }
    size_t size() const { return size_; }
    // A number that differs from any that was given before if the contents may have changed since.
    uint64_t version();

    std::vector<uint64_t> derived;  // the keys of the arrays made from this memory, oldest first
    std::shared_ptr<void> device_copy;

    // The owner of this array's memory, or null if it is not frozen.
    static PyObject* owner_of(PyObject* array);
    static inline PyTypeObject* type = nullptr;

private:
    struct Free {
        std::align_val_t alignment;
        void operator()(void* memory) const { ::operator delete(memory, alignment); }
    };
    void start_version();

    py::ssize_t size_;
    std::unique_ptr<void, Free> memory_;
    uint64_t version_ = 0;
    WriteWatch::Handle watch_;
    std::unique_ptr<char[]> copy_;  // of contents that are compared, as they are small or cannot be watched
};

}  // namespace jitfuse
