#include "updates.hpp"

#include <algorithm>

namespace jitfuse {
namespace {

// A call that runs for longer holds up no other. Nor, after a fork, does one whose thread is gone.
constexpr std::chrono::seconds longest_claim{1};
constexpr std::chrono::microseconds longest_sleep{100'000};

std::list<Claim::Record>& claims = *new std::list<Claim::Record>;  // oldest first; daemon threads outlive statics
uint64_t ended_claims = 0;

bool overlap(const std::vector<Span>& some, const std::vector<Span>& others) {
    const auto meet = [](Span a, Span b) { return a.first < b.second && b.first < a.second; };
    return std::find_first_of(some.begin(), some.end(), others.begin(), others.end(), meet) != some.end();
}

Span span_of(PyObject* object) {
    const auto* const address = reinterpret_cast<const char*>(object);
    return PyArray_Check(object) ? span(as_array(object)) : Span{address, address + 1};
}

// Whether a key is the descriptor of a slot, or that of a cell's contents.
bool is_descriptor(PyObject* key) { return Py_IS_TYPE(key, &PyMemberDescr_Type) || Py_IS_TYPE(key, &PyGetSetDescr_Type); }

// `accumulate(owner, key, old, new)` stores `new`, plus whatever other threads have added since `old` was read there.
// The key is that of an item, or the descriptor of a slot.
PyObject* accumulate(PyObject*, PyObject* const* args, Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "accumulate takes four arguments");
    PyObject *const owner = args[0], *const key = args[1], *const old = args[2], *const value = args[3];
    const bool is_slot = is_descriptor(key);
    const auto held = [](PyObject* object) { return py::reinterpret_steal<py::object>(object); };
    const py::object now = held(is_slot ? Py_TYPE(key)->tp_descr_get(key, owner, nullptr) : PyObject_GetItem(owner, key));
    py::object merged;
    if (now && !now.is(py::handle(old))) {
        if (PyObject_RichCompareBool(value, old, Py_EQ) > 0) Py_RETURN_NONE;  // infinity less infinity is no zero
        const py::object added = PyErr_Occurred() ? py::object() : held(PyNumber_Subtract(value, old));
        if (added) merged = held(PyNumber_Add(now.ptr(), added.ptr()));
    }
    PyErr_Clear();  // what is there is gone or is no number, and the later store wins
    PyObject* const stored = merged ? merged.ptr() : value;
    if (is_slot ? Py_TYPE(key)->tp_descr_set(key, owner, stored) : PyObject_SetItem(owner, key, stored)) return nullptr;
    Py_RETURN_NONE;
}

bool is_same_scalar(PyObject* a, PyObject* b) {
    if (a == b) return true;
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    const bool is_number = PyLong_Check(a) || (PyFloat_Check(a) && PyFloat_AS_DOUBLE(a) != 0);  // zeros have signs
    return is_number && PyObject_RichCompareBool(a, b, Py_EQ) > 0;
}

// `commit(owner, committed, kind, key, old, new)` makes a store that one call may make many times, as its loops go on.
// The dict `committed` has what the call last stored at each place, which then counts as `old`. A value that is the old
// one, or is missing, is not stored, so a path that never assigned the place leaves it to other threads.
enum class Commit {
    assign,
    defer,   // the same, unless someone has changed the place since the last commit
    add,     // as `accumulate`
    extend,  // `new` has all that the call appends to a list
};

PyObject* commit(PyObject*, PyObject* const* args, Py_ssize_t count) try {
    if (count != 6) return PyErr_Format(PyExc_TypeError, "commit takes six arguments");
    const py::handle owner = args[0], key = args[3], value = args[5];
    const auto committed = py::reinterpret_borrow<py::dict>(args[1]);
    const auto kind = static_cast<Commit>(PyLong_AsLong(args[2]));
    const py::tuple place = py::make_tuple(reinterpret_cast<uintptr_t>(owner.ptr()), key);
    const bool is_again = committed.contains(place), is_slot = is_descriptor(key.ptr());
    const py::object old = is_again ? committed[place] : py::reinterpret_borrow<py::object>(args[4]);
    if (kind == Commit::extend) {
        const Py_ssize_t size = PyList_GET_SIZE(owner.ptr());
        const auto [start, done] = is_again ? old.cast<std::pair<Py_ssize_t, Py_ssize_t>>() : std::pair{size, Py_ssize_t{0}};
        if (PyList_SetSlice(owner.ptr(), start, start + done, value.ptr())) return nullptr;
        committed[place] = py::make_tuple(start, py::len(value));
        Py_RETURN_NONE;
    }
    if (value.ptr() == missing() || is_same_scalar(value.ptr(), old.ptr())) Py_RETURN_NONE;
    if (kind == Commit::add) {
        PyObject* const sum[] = {owner.ptr(), key.ptr(), old.ptr(), value.ptr()};
        own(accumulate(nullptr, sum, 4));
    } else if (kind == Commit::defer && is_again && !old.is(is_slot ? key.attr("__get__")(owner) : owner[key])) {
        Py_RETURN_NONE;
    } else if (is_slot) {
        key.attr("__set__")(owner, value);
    } else {
        owner[key] = value;
    }
    committed[place] = value;
    Py_RETURN_NONE;
} catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
}

}  // namespace

Claim::Claim() : record_(claims.insert(claims.end(), {PyThread_get_thread_ident(), {}, {}, false, nullptr})), ended_before_(ended_claims) {}

Claim::~Claim() {
    if (!PyGILState_Check()) return;  // a daemon thread that is unwound at exit
    ended_claims += !record_->spans.empty();
    claims.erase(record_);
    for (Record& waiting : claims) {
        if (waiting.wakeup) PyThread_release_lock(std::exchange(waiting.wakeup, nullptr));
    }
}

bool Claim::takes(Slots& slots, const std::vector<uint32_t>& which) {
    // Guards that run Python let other threads in, and a later claim may then have run without seeing this one.
    const bool is_new = record_->spans.empty(), has_read_all_at_once = !is_new || ended_before_ == ended_claims;
    if (is_new) claims.splice(claims.end(), claims, record_);
    record_->spans.clear();
    for (uint32_t slot : which) record_->spans.push_back(span_of(slots[slot]));
    return !waits_for_turn() && has_read_all_at_once;
}

void Claim::add(py::handle object) {
    record_->spans.push_back(span_of(object.ptr()));
    waits_for_turn();
}

// False if there was no need.
bool Claim::waits_for_turn() {
    for (bool has_waited = false;; has_waited = true) {
        const auto now = std::chrono::steady_clock::now();
        if (!record_->is_running) record_->since = now;
        if (!is_behind_another(now)) {
            record_->is_running = true;
            return has_waited;
        }
        sleep();
    }
}

// A thread that already has its turn passes those that wait, as they may be waiting for it.
bool Claim::is_behind_another(std::chrono::steady_clock::time_point now) const {
    const auto is_own = [&](const Record& other) { return other.thread == record_->thread; };
    bool is_ahead = std::none_of(claims.begin(), claims.end(), [&](const Record& own) { return is_own(own) && own.is_running; });
    for (const Record& other : claims) {
        is_ahead &= &other != &*record_;
        const bool counts = !is_own(other) && (other.is_running || is_ahead) && now - other.since < longest_claim;
        if (counts && overlap(other.spans, record_->spans)) return true;
    }
    return false;
}

// Until some claim ends, or a signal comes.
void Claim::sleep() {
    const std::unique_ptr<void, decltype(&PyThread_free_lock)> lock(PyThread_allocate_lock(), PyThread_free_lock);
    if (!lock) throw std::bad_alloc();
    PyThread_acquire_lock(record_->wakeup = lock.get(), NOWAIT_LOCK);
    PyThreadState* const thread = PyEval_SaveThread();
    PyThread_acquire_lock_timed(lock.get(), longest_sleep.count(), true);
    PyEval_RestoreThread(thread);
    record_->wakeup = nullptr;
    if (PyErr_CheckSignals()) throw py::error_already_set();
}

void bind_updates(py::module_& module) {
    static PyMethodDef definition = {"accumulate", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(accumulate)),
                                     METH_FASTCALL, nullptr};
    static PyMethodDef committing = {"commit", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(commit)),
                                     METH_FASTCALL, nullptr};
    py::enum_<Commit>(module, "Commit")
        .value("assign", Commit::assign)
        .value("defer", Commit::defer)
        .value("add", Commit::add)
        .value("extend", Commit::extend);
    module.attr("commit") = own(PyCFunction_New(&committing, nullptr));
    py::class_<Claim>(module, "Claim").def(py::init<>()).def("add", &Claim::add);
    module.attr("accumulate") = own(PyCFunction_New(&definition, nullptr));
}

}  // namespace jitfuse
