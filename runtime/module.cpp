// What Python sees of the runtime. jitfuse/_runtime.pyi describes it.
#include "call_tree.hpp"
#include "dispatcher.hpp"
#include "entry.hpp"
#include "error_state.hpp"
#include "exporter.hpp"
#include "memory/derived.hpp"
#include "memory/frozen.hpp"
#include "memory/pool.hpp"
#include "plan/generators.hpp"
#include "plan/pcg64.hpp"
#include "rehearsal.hpp"
#include "routines/routines.hpp"
#include "stack.hpp"
#include "tripwire.hpp"
#include "updates.hpp"
#include "workers.hpp"

// threadpoolctl knows this library by this symbol.
extern "C" PYBIND11_EXPORT int jitfuse_num_threads() { return jitfuse::num_threads(); }

static jitfuse::Arguments arguments_of(pybind11::handle function, const pybind11::tuple& values,
                                       const pybind11::tuple& keywords) {
    return {function.ptr(), PySequence_Fast_ITEMS(values.ptr()), values.size() - keywords.size(),
            keywords.empty() ? nullptr : keywords.ptr()};
}

// It holds no object with a destructor: at exit, Python unwinds either thread when that asks for the GIL.
static void call_on_new_thread(pybind11::handle function) {
    auto call = [&] {
        const PyGILState_STATE state = PyGILState_Ensure();
        PyObject* const result = PyObject_CallNoArgs(function.ptr());
        if (!result) PyErr_WriteUnraisable(function.ptr());
        Py_XDECREF(result);
        PyGILState_Release(state);
    };
    PyThreadState* const released = PyEval_SaveThread();
    const bool has_run = jitfuse::stack::run_on_new_thread(jitfuse::stack::Task(&call));
    PyEval_RestoreThread(released);
    if (!has_run) throw std::bad_alloc();
}

PYBIND11_MODULE(_runtime, module) {
    using namespace jitfuse;
    if (_import_array() < 0) throw py::error_already_set();
    missing_sentinel = checked(PyObject_CallNoArgs(reinterpret_cast<PyObject*>(&PyBaseObject_Type)));
    pool::start();
    workers::make_fork_safe();

    module.attr("MISSING") = py::handle(missing());
    module.attr("SMALLEST_POOLED_BYTES") = pool::smallest_block;
    module.attr("LEGACY_DISTRIBUTIONS") = legacy_distributions();
    module.def("pack", pack);
    module.def("derived_bytes", derived::total_bytes);
    module.def("idle_bytes", pool::idle_bytes);
    module.def("num_threads", num_threads);
    module.def("set_num_threads", set_num_threads);
    module.def("team_size", team_size);
    module.def("begin_rehearsal", rehearsal::begin);
    module.def("end_rehearsal", rehearsal::end);
    module.def("stack_has_room", stack::has_room);
    module.def("call_on_new_thread", call_on_new_thread);
    module.attr("Exporter") = make_exporter_type();
    bind_call_tree(module);
    bind_dispatcher(module);
    bind_error_state(module);
    bind_updates(module);
    pcg64::bind(module);
    routines::bind(module);

    py::class_<Plan, std::shared_ptr<Plan>>(module, "Plan")
        .def(py::init<size_t, const std::vector<py::tuple>&, std::vector<py::object>, size_t, bool>())
        .def("add_kernel", &Plan::add_kernel, py::arg(), py::arg(), py::arg(), py::arg(), py::arg("pieces") = 0, py::arg("tasks") = 0)
        .def("add_check", &Plan::add_check)
        .def("add_host", &Plan::add_host)
        .def("add_mark", &Plan::add_mark)
        .def("add_exit", &Plan::add_exit)
        .def("add_cut", &Plan::add_cut)
        .def("begin_repeat", &Plan::begin_repeat)
        .def("begin_branch", &Plan::begin_branch)
        .def("begin_nest", &Plan::begin_nest)
        .def("end_nest", &Plan::end_nest)
        .def("end_region", &Plan::end_region)
        .def("add_swappable", &Plan::add_swappable)
        .def("add_homecoming", &Plan::add_homecoming)
        .def("set_device", &Plan::set_device)
        .def("add_uses", &Plan::add_uses)
        .def("add_device_step", &Plan::add_device_step)
        .def("add_exposure", &Plan::add_exposure)
        .def("add_hand_over", &Plan::add_hand_over)
        .def("set_exit_uses", &Plan::set_exit_uses)
        .def("step_count", &Plan::step_count)
        .def("timed_runs", &Plan::timed_runs)
        .def("set_timing", &Plan::set_timing)
        .def("seconds", &Plan::seconds);

    py::class_<Script>(module, "Script").def(py::init<const py::tuple&>()).def("result", &Script::result);

    py::class_<Entry>(module, "Entry")
        .def(py::init<size_t, const py::tuple&, const py::tuple&>())
        .def("set_plan", &Entry::set_plan)
        .def("add_failure", &Entry::add_failure)
        .def("add_exit", &Entry::add_exit, py::arg("leave"), py::arg("continuation"), py::arg("commit") = py::none(),
             py::arg("unchanged") = 0)
        .def_property(
            "defers_signals", [](const Entry& entry) { return entry.exits.defers_signals; },
            [](Entry& entry, bool defers) { entry.exits.defers_signals = defers; })
        .def_property(
            "polls_at_once", [](const Entry& entry) { return entry.exits.polls_at_once; },
            [](Entry& entry, bool at_once) { entry.exits.polls_at_once = at_once; })
        .def_readwrite("is_last_resort", &Entry::is_last_resort)
        .def_readwrite("is_provisional", &Entry::is_provisional)
        .def_readwrite("expects_error", &Entry::expects_error)
        .def_readwrite("is_spent", &Entry::is_spent)
        .def_readwrite("earnings", &Entry::earnings)
        .def_readonly("calls", &Entry::calls)
        .def_readonly("plain_seconds", &Entry::plain_seconds)
        .def_readwrite("claimed", &Entry::claimed)
        .def("set_rehearsal", &Entry::set_rehearsal)
        .def("set_target", &Entry::set_target)
        .def("failed_guard", [](const Entry& entry, py::handle function, const py::tuple& values, const py::tuple& keywords) {
            return entry.failed_guard(arguments_of(function, values, keywords));
        })
        .def("call", [](const Entry& entry, py::handle function, const py::tuple& values, const py::tuple& keywords) {
            PyObject* const result = entry.call(arguments_of(function, values, keywords), [] {});
            return result == missing() ? py::reinterpret_borrow<py::object>(result) : own(result);
        });

    py::class_<Frozen> frozen(module, "Frozen", py::buffer_protocol(), py::dynamic_attr());
    frozen.def(py::init<const py::object&>()).def("version", &Frozen::version).def_buffer(&Frozen::buffer);
    Frozen::type = reinterpret_cast<PyTypeObject*>(frozen.ptr());
    module.def("frozen_owner", [](py::handle array) {
        PyObject* owner = Frozen::owner_of(array.ptr());
        return py::reinterpret_borrow<py::object>(owner ? owner : Py_None);
    });
    module.def("may_overlap", [](py::handle a, py::handle b) {
        if (!PyArray_Check(a.ptr()) || !PyArray_Check(b.ptr())) throw py::type_error("may_overlap takes two arrays");
        PyArrayObject *const first = as_array(a.ptr()), *const second = as_array(b.ptr());
        return PyArray_SIZE(first) && PyArray_SIZE(second) && may_overlap(first, second);
    });
    module.def("reinstall_fault_handler", WriteWatch::reinstall_handler);

    py::class_<Tripwire>(module, "Tripwire")
        .def(py::init<py::object, py::object, py::object>())
        .def("arm", &Tripwire::arm)
        .def("disarm", &Tripwire::disarm);
    py::class_<Hooks>(module, "Hooks")
        .def(py::init<bool>(), py::arg("on"))
        .def("__enter__", &Hooks::enter)
        .def("__exit__", [](const Hooks& hooks, const py::args&) { hooks.exit(); });
}
