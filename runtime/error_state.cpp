#include "error_state.hpp"

#include <utility>

namespace jitfuse {
namespace {

struct ErrorSettings {
    py::object classify, get_filters;  // the second is None unless each context has filters of its own
    py::object errstate_variable = py::module_::import("numpy._core.umath").attr("_extobj_contextvar");
    py::object warnings = py::module_::import("warnings").attr("__dict__");
    py::object filters_key = own(PyUnicode_InternFromString("filters"));
    Py_ssize_t filters_position = 0;

    // What was classified last. NumPy makes a new object for each errstate, and a filter is a tuple.
    py::object errstate;
    py::tuple filters;
    int64_t state = 0;
};

// Neither is destroyed, as Python has ended by then.
ErrorSettings* error_settings = nullptr;
PyObject* would_warn = nullptr;

bool has_same_items(PyObject* list, PyObject* tuple) {
    if (!list || !PyList_Check(list) || PyList_GET_SIZE(list) != PyTuple_GET_SIZE(tuple)) return false;
    Py_ssize_t at = PyList_GET_SIZE(list);
    while (at && PyList_GET_ITEM(list, at - 1) == PyTuple_GET_ITEM(tuple, at - 1)) --at;
    return !at;
}

// Borrowed, or null. Looking where they were before takes a fraction of the time of hashing.
PyObject* shared_filters(ErrorSettings& settings) {
    PyObject *const names = settings.warnings.ptr(), *key, *value;
    Py_ssize_t cursor = settings.filters_position;
    if (PyDict_Next(names, &cursor, &key, &value) && key == settings.filters_key.ptr()) return value;
    for (settings.filters_position = cursor = 0; PyDict_Next(names, &cursor, &key, &value); settings.filters_position = cursor) {
        if (key == settings.filters_key.ptr()) break;
    }
    return PyDict_GetItem(names, settings.filters_key.ptr());
}

[[gnu::noinline]] int64_t classify(ErrorSettings& settings, py::object errstate, py::handle filters) {
    py::tuple seen = filters ? py::tuple(py::reinterpret_borrow<py::object>(filters)) : py::tuple();
    const auto state = settings.classify(seen).cast<int64_t>();
    // Swapped, so that no finaliser lets another thread in before all three agree.
    std::swap(settings.errstate, errstate);
    std::swap(settings.filters, seen);
    return settings.state = state;
}

}  // namespace

int64_t error_state() {
    ErrorSettings& settings = *error_settings;
    PyObject* value = nullptr;
    if (PyContextVar_Get(settings.errstate_variable.ptr(), nullptr, &value)) throw py::error_already_set();
    const auto errstate = py::reinterpret_steal<py::object>(value);
    const py::object own_filters = settings.get_filters.is_none() ? py::object() : settings.get_filters();
    PyObject* const filters = own_filters ? own_filters.ptr() : shared_filters(settings);
    const bool is_known = errstate.is(settings.errstate) && has_same_items(filters, settings.filters.ptr());
    return is_known ? settings.state : classify(settings, errstate, filters);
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
