// Host memory that gives a lent array its addresses. Its pages cost nothing until they are touched.
#pragma once

#include "../../python.hpp"

namespace jitfuse::cuda::foreign {

// A handle to a Python object that owns such memory, and that can be the base of an array. The GIL guards all of it.
class Vacant {
public:
    static constexpr size_t alignment = 256;

    explicit Vacant(size_t bytes);
    static bool holds(PyArrayObject* root);
    char* start() const;
    // Has the system take the pages back when the memory is freed.
    void note_pages() const;

    py::object owner;
};

}  // namespace jitfuse::cuda::foreign
