// How arrays that live on a device enter a call. Each is lent as a NumPy array whose memory is not filled in, which is
// all that guards and plans need. The `_cuda` extension implements this.
#pragma once

#include "python.hpp"

namespace jitfuse {

// What a function that a script calls does with the arrays that it is given. `jitfuse.foreign.access` decides.
enum class Access : uint8_t {
    unknown,
    deep,     // it may read or write any that it can reach
    shallow,  // it does not look into the arrays in a container
    none,
    store,  // it puts its last argument into its first
};

// Serves one call, and is told before anything but a plan looks at an array. All of it needs the GIL.
class Lender {
public:
    virtual ~Lender() = default;
    // Fills in every array, which from then on is ordinary memory.
    virtual void before_python() = 0;
    virtual void before_reading(PyObject* object) = 0;
    // Lets a long loop see the flags that others have set in the caller's containers, and them see its own.
    virtual void at_poll() = 0;
    // It may replace arguments, with objects that it keeps alive. `access` is the script's note of the function.
    virtual void before_call(PyObject* function, Access& access, PyObject** args, size_t count) = 0;
};

class Boundary;

// A call in the vectorcall convention. Its slots start with the function, then each argument, keywords last.
struct Arguments {
    PyObject* function;
    PyObject* const* values;
    size_t positional;
    PyObject* keywords;  // a tuple of names, or null
    Boundary* boundary = nullptr;  // that the call has crossed
    Lender* lender = nullptr;

    size_t count() const { return positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0); }
};

// Runs a call for a dispatcher. As in Python's C API, it gives null if it has raised.
using Serve = PyObject* (*)(PyObject* dispatcher, const Arguments& arguments);

// Lends a call's device arrays, has `serve` run it, and hands its results and stores back.
class Boundary {
public:
    virtual ~Boundary() = default;
    virtual PyObject* call(Serve serve, PyObject* dispatcher, const Arguments& arguments) = 0;
};

// Sets Python's error to the exception that is being handled, and gives null.
inline PyObject* raise_in_python() {
    try {
        throw;
    } catch (py::error_already_set& error) {
        error.restore();
    } catch (const std::bad_alloc& error) {
        if (typeid(error) == typeid(std::bad_alloc)) PyErr_NoMemory();
        else PyErr_SetString(PyExc_MemoryError, error.what());
    } catch (const std::exception& error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
}

}  // namespace jitfuse
