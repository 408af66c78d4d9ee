#include "error_state.hpp"

#include <algorithm>

namespace jitfuse {
namespace {

struct ErrorSettings {
    py::object classify, get_filters;  // the second is None unless each context has filters of its own
    py::object errstate_variable = py::module_::import("numpy._core.umath").attr("_extobj_contextvar");
    py::object warnings = py::module_::import("warnings").attr("__dict__");
    py::object filters_key = own(PyUnicode_InternFromString("filters"));

    // What was classified last. NumPy makes a new object for each errstate, and a filter is a tuple.
    py::object errstate;
    py::tuple filters;
    int64_t state = 0;
};

// Neither is destroyed, as Python has ended by then.
ErrorSettings* error_settings = nullptr;
PyObject* would_warn = nullptr;

bool has_same_items(PyObject* list, PyObject* tuple) {
    if (!PyList_Check(list)) return false;
    PyObject **left = PySequence_Fast_ITEMS(list), **right = PySequence_Fast_ITEMS(tuple);
    return std::equal(left, left + PyList_GET_SIZE(list), right, right + PyTuple_GET_SIZE(tuple));
}

py::object current_filters(const ErrorSettings& settings) {
    if (!settings.get_filters.is_none()) return settings.get_filters();
    PyObject* const filters = PyDict_GetItem(settings.warnings.ptr(), settings.filters_key.ptr());
    return filters ? py::reinterpret_borrow<py::object>(filters) : py::tuple();
}

}  // namespace

int64_t error_state() {
    ErrorSettings& settings = *error_settings;
    PyObject* value = nullptr;
    if (PyContextVar_Get(settings.errstate_variable.ptr(), nullptr, &value)) throw py::error_already_set();
    auto errstate = py::reinterpret_steal<py::object>(value);
    const py::object filters = current_filters(settings);
    if (errstate.is(settings.errstate) && has_same_items(filters.ptr(), settings.filters.ptr())) return settings.state;

    py::tuple seen(filters);
    const auto state = settings.classify(seen).cast<int64_t>();
    // Swapped, so that no finaliser lets another thread in before all three agree.
    std::swap(settings.errstate, errstate);
    std::swap(settings.filters, seen);
    return settings.state = state;
}

bool is_would_warn(const py::error_already_set& error) { return error.matches(would_warn); }

void bind_error_state(py::module_& module) {
    would_warn = checked(PyErr_NewException("jitfuse._runtime.WouldWarn", PyExc_FloatingPointError, nullptr));
    module.attr("WouldWarn") = py::handle(would_warn);
    error_settings = new ErrorSettings;
    module.def("error_state", error_state);
    module.def("follow_error_state", [](py::object classify, py::object get_filters) {
        error_settings->classify = std::move(classify);
        error_settings->get_filters = std::move(get_filters);
    });
}

}  // namespace jitfuse
