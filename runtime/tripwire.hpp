// Notices when traced code calls Python code that is not traced. A profile hook in Python would cost ten times more.
#pragma once

#include "python.hpp"

namespace jitfuse {

class Tripwire {
public:
    // Traced frames are those whose globals have the type `scope`. `trip(frame)` runs before the other frame does,
    // unless that frame's `__package__` is `own_package` or a package inside it.
    Tripwire(py::object scope, py::object own_package, py::object trip)
        : scope_(std::move(scope)), own_package_(std::move(own_package)), trip_(std::move(trip)) {}

    void arm();     // for the calling thread
    void disarm();  // and put its earlier profile hook back

private:
    static int on_event(PyObject* capsule, PyFrameObject* frame, int event, PyObject*);

    py::object scope_, own_package_, trip_, earlier_argument_;
    Py_tracefunc earlier_hook_ = nullptr;
    bool were_hooks_on_ = true;
};

// A `with` block in which the thread's profile and trace hooks are on or off. Under any hook, CPython runs the compiler
// at half speed, so they are off wherever no traced code can run. It is in C so that a hook sees no half of a call.
class Hooks {
public:
    explicit Hooks(bool on) : on_(on) {}
    void enter();
    void exit() const;

private:
    bool on_, were_on_ = true;
};

}  // namespace jitfuse
