// A base class that lets a Python class export a buffer, which before Python 3.12 only C can.
#pragma once

#include "python.hpp"

namespace jitfuse {

// An instance exports the buffer of whatever its method `_exported()` returns.
inline py::object make_exporter_type() {
    static const getbufferproc get_buffer = [](PyObject* self, Py_buffer* view, int flags) {
        const auto real = py::reinterpret_steal<py::object>(PyObject_CallMethod(self, "_exported", nullptr));
        view->obj = nullptr;
        return real ? PyObject_GetBuffer(real.ptr(), view, flags) : -1;
    };
    static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}};
    static PyType_Spec spec = {"jitfuse._runtime.Exporter", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    return own(PyType_FromSpec(&spec));
}

}  // namespace jitfuse
