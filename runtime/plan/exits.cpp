#include "exits.hpp"

namespace jitfuse {

namespace {

// Unlike a guard, such a script passes on whatever its calls raise, which may come from a signal handler.
void run_to_the_end(const Script& script, Slots& slots) {
    slots.passes_errors_on = true;
    if (!script.run(slots)) throw std::runtime_error("jitfuse could not hand the state of a loop back to Python");
}

}  // namespace

bool Exit::poll(Slots& slots, PyObject*& cause) const try {
    if (commit) run_to_the_end(*commit, slots);
    if (PyErr_CheckSignals()) throw py::error_already_set();
    return !commit || own(PyObject_CallNoArgs(slots[unchanged])).cast<bool>();
} catch (const py::error_already_set& error) {
    if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
    cause = Py_NewRef(error.value().ptr());
    return false;
}

PyObject* Exit::take(Slots& slots) const {
    run_to_the_end(leave, slots);
    return Py_NewRef(slots[continuation]);
}

}  // namespace jitfuse
