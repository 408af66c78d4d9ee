// Native draws: the locks of the generators, and those of a RandomState's distributions that NumPy does not export.
#pragma once

#include "../python.hpp"

namespace jitfuse {

// Only `holds` and `is_empty` may be called without the GIL. It has no destructor that lets go, since at exit Python
// unwinds a daemon thread without the GIL.
class GeneratorLocks {
public:
    bool is_empty() const { return generators_.empty(); }
    bool holds(PyObject* generator) const;
    // Takes the locks of these generators too. The GIL is given up while it waits, and signals are heard.
    void take(std::vector<PyObject*> generators);
    void let_go();

private:
    std::vector<PyObject*> generators_;  // borrowed from the call
    std::vector<PyObject*> locks_;       // strong references, in the order in which they are taken
    size_t taken_ = 0;
};

// The addresses of the legacy distributions, by name.
py::dict legacy_distributions();

}  // namespace jitfuse
