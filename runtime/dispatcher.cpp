#include "dispatcher.hpp"

#include <structmember.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "account.hpp"
#include "entry.hpp"
#include "plain_time.hpp"

namespace jitfuse {

namespace {

struct Cached {
    PyObject* owner;  // a strong reference
    const Entry* entry;
};

struct Dispatcher {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *function, *on_miss, *on_long_run, *dict, *weak_references, *account_owner, *boundary_owner;
    Account* account;  // null until the first miss
    Boundary* boundary;  // null unless the function is for a device
    std::vector<Cached>* entries;
    Py_ssize_t hits, misses, timed_calls;
    double seconds;
    PlainTime plain_time;
};

Dispatcher* as_dispatcher(PyObject* object) { return reinterpret_cast<Dispatcher*>(object); }

double items_in(const Arguments& arguments) {
    double items = 0;
    for (size_t i = 0; i < arguments.count(); ++i) {
        if (PyArray_CheckExact(arguments.values[i])) items += PyArray_SIZE(as_array(arguments.values[i]));
    }
    return items;
}

// Whether the account cannot pay for a trace of this call, which then earns what NumPy takes for it.
bool is_left_to_numpy(Account* account, const Arguments& arguments) {
    if (!account || account->is_open()) return false;
    const double items = items_in(arguments);
    if (items >= account->many_items) return false;
    if (account->wants_trace()) {
        account->sampled = std::exchange(account->unseen, 0);
        return false;
    }
    ++account->unseen;
    account->balance += account->per_call + account->per_item * items;
    return true;
}

// Ends a call that was timed, and returns its result. `entry` has served it, if any has.
[[gnu::noinline]] PyObject* count_plain_time(Dispatcher* self, const Entry* entry, PyObject* result) {
    const double seconds = self->plain_time.stop();
    Account* const account = self->account;
    if (!account) return result;
    (entry ? entry->plain_seconds : account->unserved_seconds) += seconds;
    account->plain_seconds += seconds;
    if (account->plain_seconds < account->long_seconds || !result || self->on_long_run == Py_None) return result;
    PyObject* const done = PyObject_CallNoArgs(self->on_long_run);
    if (!done) Py_CLEAR(result);
    Py_XDECREF(done);
    return result;
}

PyObject* search(Dispatcher* self, const Arguments& arguments, bool has_missed) {
    std::vector<Cached>& entries = *self->entries;
    // Another thread may change the entries whenever Python runs, so each is looked up afresh and held.
    for (size_t i = 0; i < entries.size(); ++i) {
        const Cached cached = entries[i];
        if (cached.entry->is_spent) continue;
        if (cached.entry->is_provisional && self->account && self->account->wants_trace()) continue;
        Py_INCREF(cached.owner);
        PyObject* result;
        bool is_timed = false;
        try {
            result = cached.entry->call(arguments, [&] {
                self->hits += !has_missed;
                ++cached.entry->calls;
                if (!cached.entry->has_plan()) is_timed = self->plain_time.start();
                if (self->account) {
                    self->account->balance += cached.entry->earnings;
                    self->account->unseen += cached.entry->is_provisional;
                }
                if (!i || i >= entries.size() || cached.entry->is_last_resort) return;
                std::rotate(entries.begin(), entries.begin() + i, entries.begin() + i + 1);
            });
        } catch (const std::exception&) {  // and not the unwinding of a daemon thread, which has no GIL
            if (is_timed) self->plain_time.stop();
            Py_DECREF(cached.owner);
            throw;
        }
        if (is_timed) result = count_plain_time(self, cached.entry, result);
        Py_DECREF(cached.owner);
        if (result != missing()) return result;
    }
    return missing();
}

PyObject* serve(PyObject* callable, const Arguments& arguments) {
    Dispatcher* self = as_dispatcher(callable);
    for (bool has_missed = false;; has_missed = true) {
        try {
            PyObject* result = search(self, arguments, has_missed);
            if (result != missing()) return result;
            if (arguments.lender) arguments.lender->before_python();
        } catch (const std::exception&) {
            return raise_in_python();
        }
        self->misses += !has_missed;
        const bool is_plain = self->on_miss == Py_None || is_left_to_numpy(self->account, arguments);
        PyObject* const target = is_plain ? Py_NewRef(arguments.function) : PyMethod_New(self->on_miss, arguments.function);
        const bool is_timed = is_plain && self->account && self->on_long_run != Py_None && self->plain_time.start();
        PyObject* result = target ? PyObject_Vectorcall(target, arguments.values, arguments.positional, arguments.keywords) : nullptr;
        Py_XDECREF(target);
        if (is_timed) return count_plain_time(self, nullptr, result);
        if (result != missing() || is_plain) return result;
        if (arguments.boundary && arguments.boundary != self->boundary) {
            --self->misses;
            return result;  // for `cross_boundary` to begin again
        }
        Py_DECREF(result);  // `on_miss` has changed the entries or the account, and asks for another search
    }
}

// A miss may give the dispatcher another boundary, or none.
[[gnu::noinline]] PyObject* cross_boundary(Dispatcher* self, Arguments arguments) {
    PyObject* const callable = reinterpret_cast<PyObject*>(self);
    while ((arguments.boundary = self->boundary)) {
        PyObject* const owner = Py_NewRef(self->boundary_owner);
        PyObject* const result = arguments.boundary->call(serve, callable, arguments);
        Py_DECREF(owner);
        if (result != missing()) return result;
        Py_DECREF(result);
    }
    return serve(callable, arguments);
}

PyObject* dispatch(PyObject* callable, PyObject* const* values, size_t flags, PyObject* keywords) {
    Dispatcher* self = as_dispatcher(callable);
    const Arguments arguments{self->function, values, static_cast<size_t>(PyVectorcall_NARGS(flags)), keywords};
    return self->boundary ? cross_boundary(self, arguments) : serve(callable, arguments);
}

// Takes the place of `dispatch` in a profiled program, so that no other pays for it.
PyObject* timed_dispatch(PyObject* callable, PyObject* const* values, size_t flags, PyObject* keywords) {
    const auto start = std::chrono::steady_clock::now();
    PyObject* result = dispatch(callable, values, flags, keywords);
    as_dispatcher(callable)->seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    ++as_dispatcher(callable)->timed_calls;
    return result;
}

// Ending an entry runs Python, so it leaves the list first.
void drop_entries(Dispatcher* self) {
    while (!self->entries->empty()) {
        PyObject* owner = self->entries->back().owner;
        self->entries->pop_back();
        Py_DECREF(owner);
    }
}

int traverse(PyObject* object, visitproc visit, void* arg) {
    Dispatcher* self = as_dispatcher(object);
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(self->function);
    Py_VISIT(self->on_miss);
    Py_VISIT(self->on_long_run);
    Py_VISIT(self->dict);
    Py_VISIT(self->account_owner);
    Py_VISIT(self->boundary_owner);
    if (self->entries) {
        for (const Cached& cached : *self->entries) Py_VISIT(cached.owner);
    }
    return 0;
}

int clear(PyObject* object) {
    Dispatcher* self = as_dispatcher(object);
    if (self->entries) drop_entries(self);
    Py_CLEAR(self->function);
    Py_CLEAR(self->on_miss);
    Py_CLEAR(self->on_long_run);
    Py_CLEAR(self->dict);
    self->account = nullptr;
    Py_CLEAR(self->account_owner);
    self->boundary = nullptr;
    Py_CLEAR(self->boundary_owner);
    return 0;
}

void deallocate(PyObject* object) {
    PyTypeObject* type = Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    if (as_dispatcher(object)->weak_references) PyObject_ClearWeakRefs(object);
    clear(object);
    delete as_dispatcher(object)->entries;
    type->tp_free(object);
    Py_DECREF(type);
}

// It binds as a method exactly if the function that it wraps would.
PyObject* bind(PyObject* self, PyObject* instance, PyObject*) {
    const bool binds = instance && instance != Py_None && Py_TYPE(as_dispatcher(self)->function)->tp_descr_get &&
                       !PyMethod_Check(as_dispatcher(self)->function);
    return binds ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyObject* represent(PyObject* self) { return PyUnicode_FromFormat("<compiled %R>", as_dispatcher(self)->function); }

// A copy of a function is that function.
PyObject* itself(PyObject* self, PyObject*) { return Py_NewRef(self); }

PyObject* reduce(PyObject* self, PyObject* protocol) {
    const auto pickling = py::reinterpret_steal<py::object>(PyImport_ImportModule("jitfuse.pickling"));
    return pickling ? PyObject_CallMethod(pickling.ptr(), "reduce", "OO", self, protocol) : nullptr;
}

PyObject* make_type() {
    static PyMemberDef members[] = {
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(Dispatcher, vectorcall), READONLY, nullptr},
        {"__dictoffset__", T_PYSSIZET, offsetof(Dispatcher, dict), READONLY, nullptr},
        {"__weaklistoffset__", T_PYSSIZET, offsetof(Dispatcher, weak_references), READONLY, nullptr},
        {"_function", T_OBJECT, offsetof(Dispatcher, function), READONLY, nullptr},
        {"_hits", T_PYSSIZET, offsetof(Dispatcher, hits), 0, nullptr},
        {"_misses", T_PYSSIZET, offsetof(Dispatcher, misses), 0, nullptr},
        {"_timed_calls", T_PYSSIZET, offsetof(Dispatcher, timed_calls), READONLY, nullptr},
        {"_seconds", T_DOUBLE, offsetof(Dispatcher, seconds), READONLY, nullptr},
        {},
    };
    static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr}, {}};
    static PyMethodDef methods[] = {
        {"__copy__", itself, METH_NOARGS, nullptr},
        {"__deepcopy__", itself, METH_O, nullptr},
        {"__reduce_ex__", reduce, METH_O, nullptr},
        {},
    };
    static PyType_Slot slots[] = {
        {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
        {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
        {Py_tp_clear, reinterpret_cast<void*>(clear)},
        {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
        {Py_tp_descr_get, reinterpret_cast<void*>(bind)},
        {Py_tp_repr, reinterpret_cast<void*>(represent)},
        {Py_tp_members, members},
        {Py_tp_getset, properties},
        {Py_tp_methods, methods},
        {},
    };
    static PyType_Spec spec = {"jitfuse._runtime.Dispatcher", sizeof(Dispatcher), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                                   Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               slots};
    return checked(PyType_FromSpec(&spec));
}

}  // namespace

void bind_dispatcher(py::module_& module) {
    static PyTypeObject* const type = reinterpret_cast<PyTypeObject*>(make_type());
    module.attr("Dispatcher") = py::handle(reinterpret_cast<PyObject*>(type));
    static const auto unwrap = [](py::handle object) {
        if (!Py_IS_TYPE(object.ptr(), type)) throw py::type_error("not a compiled function");
        return as_dispatcher(object.ptr());
    };
    module.def("dispatcher", [](py::object function, py::object on_miss, py::object on_long_run) {
        py::object object = own(type->tp_alloc(type, 0));
        Dispatcher* self = as_dispatcher(object.ptr());
        self->vectorcall = dispatch;
        self->function = function.release().ptr();
        self->on_miss = on_miss.release().ptr();
        self->on_long_run = on_long_run.release().ptr();
        self->entries = new std::vector<Cached>();
        return object;
    }, py::arg("function"), py::arg("on_miss"), py::arg("on_long_run") = py::none());
    module.def("plans_run", [] { return Entry::plans_run; });
    py::class_<Account>(module, "Account")
        .def(py::init<>())
        .def_readwrite("balance", &Account::balance)
        .def_readwrite("needed", &Account::needed)
        .def_readwrite("per_call", &Account::per_call)
        .def_readwrite("per_item", &Account::per_item)
        .def_readwrite("many_items", &Account::many_items)
        .def_readwrite("patience", &Account::patience)
        .def_readwrite("sampled", &Account::sampled)
        .def_readwrite("plain_seconds", &Account::plain_seconds)
        .def_readonly("unserved_seconds", &Account::unserved_seconds)
        .def_readwrite("long_seconds", &Account::long_seconds)
        .def_property_readonly("is_open", &Account::is_open);
    module.def("set_account", [](py::handle dispatcher, py::object account) {
        Dispatcher* self = unwrap(dispatcher);
        self->account = account.cast<Account*>();
        Py_XSETREF(self->account_owner, account.release().ptr());
    });
    module.def("set_boundary", [](py::handle dispatcher, uintptr_t address, py::object owner) {
        Dispatcher* self = unwrap(dispatcher);
        self->boundary = reinterpret_cast<Boundary*>(address);
        Py_XSETREF(self->boundary_owner, owner.release().ptr());
    });
    module.def("set_entries", [](py::handle dispatcher, const std::vector<py::object>& owners) {
        std::vector<Cached> entries;
        for (const py::object& owner : owners) entries.push_back({owner.ptr(), owner.cast<const Entry*>()});
        for (const Cached& cached : entries) Py_INCREF(cached.owner);
        unwrap(dispatcher)->entries->swap(entries);
        for (const Cached& cached : entries) Py_DECREF(cached.owner);
    });
    module.def("time_calls", [](py::handle dispatcher) { unwrap(dispatcher)->vectorcall = timed_dispatch; });
    module.def("entries", [](py::handle dispatcher) {
        std::vector<py::object> owners;
        for (const Cached& cached : *unwrap(dispatcher)->entries) owners.push_back(py::reinterpret_borrow<py::object>(cached.owner));
        return owners;
    });
}

}  // namespace jitfuse
