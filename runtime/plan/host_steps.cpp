// The steps that call Python on a plan's memory, or hand it a result.
#include "call.hpp"

namespace jitfuse {

py::object Plan::Call::item(const Layout& layout, char* data) {
    switch (layout.descr()->type_num) {
        case NPY_OBJECT: return py::reinterpret_borrow<py::object>(*reinterpret_cast<PyObject**>(data));
        case NPY_DOUBLE: return py::float_(load<double>(data));
        default: return own(PyArray_GETITEM(as_array(layout.array(data).ptr()), data));
    }
}

py::object Plan::Call::window(const HostStep& step, const std::pair<Place, Layout>& window, bool writeable) {
    const Place place = window.first;
    if (step.unboxes && !writeable && window.second.shape.empty()) return item(window.second, address(place));
    const auto array = [&](const Layout& layout) {
        if (PyObject* owner = buffers_[place.first].owner) return layout.view(address(place), owner, writeable);
        return own(PyArray_NewCopy(as_array(layout.array(address(place)).ptr()), NPY_CORDER));
    };
    return window.second.late.empty() ? array(window.second) : array(resolved(window.second, step.sizes));
}

void Plan::Call::receive(const HostStep& step, const std::pair<Place, Layout>& result, PyObject* value) {
    const auto& [place, layout] = result;
    if (!PyArray_Check(value) && layout.shape.empty()) {
        if (PyArray_Pack(layout.descr(), address(place), value)) throw py::error_already_set();
    } else if (layout.late.empty() && layout.describes(value)) {  // and so is dense
        std::copy_n(PyArray_BYTES(as_array(value)), layout.bytes(), address(place));
    } else if (PyArray_CopyObject(as_array(window(step, result, true).ptr()), value)) {
        throw py::error_already_set();
    }
}

void Plan::Call::call_python(const HostStep& step) {
    enter_python();
    py::tuple operands(step.operands.size() + (step.fills ? step.results.size() : 0));
    for (size_t i = 0; i < operands.size(); ++i) {
        const bool is_result = i >= step.operands.size();
        operands[i] = window(step, is_result ? step.results[i - step.operands.size()] : step.operands[i], is_result);
    }
    // A raw pointer, as the call may give up the GIL and be unwound without it.
    PyObject* const arguments = operands.release().ptr();
    slots_.holds_gil = false;
    PyObject* const returned = PyObject_CallObject(step.call.ptr(), arguments);
    slots_.holds_gil = true;
    Py_DECREF(arguments);
    const py::object results = own(returned);
    for (size_t i = 0; i < step.results.size() && !step.fills; ++i) {
        receive(step, step.results[i], PyTuple_Check(returned) ? checked(PyTuple_GetItem(returned, i)) : returned);
    }
}

// A signal's handler may run inside the step. If signals are to wait for a poll, the step is then done again.
void Plan::Call::operator()(const HostStep& step) {
    try {
        return call_python(step);
    } catch (const py::error_already_set& error) {
        if (!exits_.defers_signals || outcome_.cause) throw;
        call_python(step);  // which raises again if the error was its own
        hold(error, outcome_.cause);
    }
}

// A result that fills most of its memory keeps it.
void Plan::Call::operator()(const CutStep& step) {
    take_gil();
    const Layout layout = resolved(step.layout, step.sizes);
    const size_t slot = guard_slots_ + step.result;
    PyArrayObject* const roomy = as_array(slots_[slot]);
    if (device_) {
        device_->step = next_ - 1;
        device_->use(spot({plan_.input_count_ + step.result, 0}), layout.bytes(), Use::update, false);
    }
    if (layout.bytes() >= pool::smallest_block && 2 * layout.bytes() >= static_cast<size_t>(PyArray_NBYTES(roomy))) {
        std::copy(layout.shape.begin(), layout.shape.end(), PyArray_DIMS(roomy));
        std::copy(layout.strides.begin(), layout.strides.end(), PyArray_STRIDES(roomy));
        return PyArray_UpdateFlags(roomy, NPY_ARRAY_UPDATE_ALL);
    }
    py::object exact = pool::new_array(layout);
    std::copy_n(PyArray_BYTES(roomy), layout.bytes(), PyArray_BYTES(as_array(exact.ptr())));
    slots_.replace(slot, exact.release().ptr());
}

}  // namespace jitfuse
