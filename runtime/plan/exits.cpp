#include "exits.hpp"

namespace jitfuse {

bool Exit::poll(Slots& slots, PyObject*& cause) const try {
    if (commit) commit->complete(slots, cause);
    if (cause) return false;
    if (PyErr_CheckSignals()) throw py::error_already_set();
    if (commit && slots.lender) slots.lender->at_poll();
    return !commit || own(PyObject_CallNoArgs(slots[unchanged])).cast<bool>();
} catch (const py::error_already_set& error) {
    hold(error, cause);
    return false;
}

PyObject* Exit::take(Slots& slots, PyObject*& cause) const {
    leave.complete(slots, cause);
    return Py_NewRef(slots[continuation]);
}

}  // namespace jitfuse
