#include "tripwire.hpp"

#include <utility>

namespace jitfuse {

static bool is_within(PyObject* package, PyObject* outer) {
    if (PyUnicode_Tailmatch(package, outer, 0, PY_SSIZE_T_MAX, -1) != 1) return false;
    const Py_ssize_t length = PyUnicode_GET_LENGTH(outer);
    return PyUnicode_GET_LENGTH(package) == length || PyUnicode_READ_CHAR(package, length) == '.';
}

// Returns whether they were on.
static bool switch_hooks(bool on) {
    static thread_local bool are_on = true;
    if (on != are_on) (on ? PyThreadState_LeaveTracing : PyThreadState_EnterTracing)(PyThreadState_Get());
    return std::exchange(are_on, on);
}

void Hooks::enter() { were_on_ = switch_hooks(on_); }

void Hooks::exit() const { switch_hooks(were_on_); }

void Tripwire::arm() {
    were_hooks_on_ = switch_hooks(true);  // a signal's handler may start a trace in the middle of another
    PyThreadState* thread = PyThreadState_Get();
    earlier_hook_ = thread->c_profilefunc;
    earlier_argument_ = py::reinterpret_borrow<py::object>(thread->c_profileobj);
    PyEval_SetProfile(on_event, own(PyCapsule_New(this, nullptr, nullptr)).ptr());
}

void Tripwire::disarm() {
    // If the traced code set a hook of its own, that one stays.
    if (PyThreadState_Get()->c_profilefunc == on_event) PyEval_SetProfile(earlier_hook_, earlier_argument_.ptr());
    earlier_argument_ = py::object();
    if (!were_hooks_on_) switch_hooks(false);
}

int Tripwire::on_event(PyObject* capsule, PyFrameObject* frame, int event, PyObject*) {
    if (event != PyTrace_CALL) return 0;
    const auto* self = static_cast<Tripwire*>(PyCapsule_GetPointer(capsule, nullptr));
    const auto globals_of = [](PyFrameObject* of) { return py::reinterpret_steal<py::object>(PyFrame_GetGlobals(of)); };
    const auto is_traced = [&](const py::object& globals) { return py::type::handle_of(globals).is(self->scope_); };

    const auto caller = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
    if (!caller || !is_traced(globals_of(reinterpret_cast<PyFrameObject*>(caller.ptr())))) return 0;
    const py::object globals = globals_of(frame);
    if (is_traced(globals)) return 0;
    static PyObject* const key = PyUnicode_InternFromString("__package__");
    PyObject* package = PyDict_GetItem(globals.ptr(), key);
    if (package && PyUnicode_Check(package) && is_within(package, self->own_package_.ptr())) return 0;

    const py::object trip = self->trip_;  // which may disarm and end this tripwire
    PyObject* result = PyObject_CallOneArg(trip.ptr(), reinterpret_cast<PyObject*>(frame));
    Py_XDECREF(result);
    return result ? 0 : -1;
}

}  // namespace jitfuse
