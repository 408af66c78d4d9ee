// A library of arrays on the GPU, as `jitfuse.foreign.libraries` describes it. Its arrays are read through DLPack.
#pragma once

#include "../../python.hpp"
#include "../driver.hpp"

namespace jitfuse::cuda::foreign {

struct DeviceArray {
    py::object object;
    Address address;  // of its first item
    Layout layout;
    Address low, high;  // its first byte and the one after its last, which are equal if it is empty
};

class Library {
public:
    explicit Library(py::handle description);

    // Nothing if the array is not on a GPU. Raises if it is on one and cannot be used.
    std::optional<DeviceArray> read(PyObject* array);
    // The stream on which the library now works, or null if that is the main one.
    Handle side_stream() const;
    // An uninitialised array with the layout of a dense one, and its address. None if the library lacks the dtype.
    std::pair<py::object, Address> empty_like(PyArrayObject* host) const;
    // An array with the layout of `host`, in the memory of `base`. None if the library cannot express it.
    py::object view(py::handle base, Address address, PyArrayObject* host) const;

    const py::object name;

private:
    py::object dtype(uint8_t code, uint8_t bits, uint16_t lanes);

    const py::object capsule_, dtype_, stream_, empty_like_, view_;
    std::vector<std::pair<uint32_t, py::object>> dtypes_;
};

// Has the work that is given to one stream from now on wait for all that another has been given.
void order_streams(Handle earlier, Handle later);

}  // namespace jitfuse::cuda::foreign
