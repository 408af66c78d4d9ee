#include "entry.hpp"

#include <algorithm>

namespace jitfuse {

Entry::Entry(size_t positional, const py::tuple& keywords, const py::tuple& guards)
    : positional_(positional), count_(positional + keywords.size()), capacity_(1 + count_ + guards.size()),
      keywords_(keywords.ptr()), guards_(guards) {}

void Entry::set_plan(std::shared_ptr<Plan> plan, std::vector<uint32_t> inputs, const py::tuple& result,
                     uint32_t returned) {
    if (inputs.size() != plan->input_count()) throw py::value_error("the plan takes another number of inputs");
    capacity_ += plan->result_count() + 1 + result.size();
    plan_ = std::move(plan);
    inputs_ = std::move(inputs);
    result_.emplace(result);
    returned_ = returned;
}

void Entry::add_failure(const py::tuple& stores) {
    capacity_ += stores.size() - std::min(stores.size(), longest_failure_);
    longest_failure_ = std::max(longest_failure_, stores.size());
    failures_.emplace_back(stores);
}

void Entry::add_exit(const py::tuple& leave, uint32_t continuation, const std::optional<py::tuple>& commit, uint32_t unchanged) {
    exits.by_number.push_back({Script(leave), continuation, commit ? std::optional(Script(*commit)) : std::nullopt, unchanged});
}

bool Entry::takes(const Arguments& arguments) const {
    const size_t named = arguments.keywords ? PyTuple_GET_SIZE(arguments.keywords) : 0;
    if (arguments.positional != positional_ || positional_ + named != count_) return false;
    for (size_t i = 0; i < named; ++i) {
        PyObject *given = PyTuple_GET_ITEM(arguments.keywords, i), *expected = PyTuple_GET_ITEM(keywords_, i);
        if (given != expected && PyUnicode_Compare(given, expected) != 0) return false;
    }
    return true;
}

bool Entry::admits(const Arguments& arguments, Slots& slots) const {
    slots.borrow(arguments.function);
    for (size_t i = 0; i < count_; ++i) slots.borrow(arguments.values[i]);
    return guards_.run(slots);
}

std::pair<ptrdiff_t, py::list> Entry::failed_guard(const Arguments& arguments) const {
    py::list objects;
    if (!takes(arguments)) return {-1, objects};
    Slots slots(capacity_);
    slots.borrow(arguments.function);
    for (size_t i = 0; i < count_; ++i) slots.borrow(arguments.values[i]);
    const size_t position = guards_.first_failure(slots);
    for (size_t i = 0; i < slots.size(); ++i) objects.append(py::handle(slots[i]));
    return {position, objects};
}

void Entry::rehearse(Slots& slots) const {
    if (slots.lender) slots.lender->before_python();
    std::vector<PyObject*> inputs;
    for (uint32_t slot : inputs_) inputs.push_back(slots[slot]);
    own(slots.while_python_runs([&] { return PyObject_Vectorcall(rehearsal_, inputs.data(), inputs.size(), nullptr); }));
}

PyObject* Entry::run_plan(Slots& slots, Outcome& outcome) const {
    ++plans_run;
    try {
        if (rehearsal_) rehearse(slots);
        plan_->run(slots, inputs_, exits, outcome);
    } catch (const std::exception& error) {
        const auto* raised = dynamic_cast<const py::error_already_set*>(&error);
        const bool would_warn = raised && is_would_warn(*raised);
        const bool lacks_memory = raised ? raised->matches(PyExc_MemoryError) : dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
        if (outcome.has_left) {
            Py_CLEAR(outcome.cause);
            throw;
        }
        if (target_ != Py_None && !outcome.cause && (would_warn || (lacks_memory && !outcome.has_started))) return nullptr;
        if (outcome.marks && !would_warn) failures_.at(outcome.marks - 1).complete(slots, outcome.cause);
        if (outcome.cause) raise_held(outcome.cause);
        throw;
    }
    if (outcome.has_left) return nullptr;
    if (!outcome.has_missed) result_->complete(slots, outcome.cause);
    if (outcome.cause) raise_held(outcome.cause);
    return outcome.has_missed ? missing() : Py_NewRef(slots[returned_]);
}

PyObject* Entry::run_target(const Arguments& arguments) const {
    if (arguments.lender) arguments.lender->before_python();
    PyObject* const callable = target_ == Py_True ? Py_NewRef(arguments.function) : PyMethod_New(target_, arguments.function);
    if (!callable) return nullptr;
    PyObject* const result = PyObject_Vectorcall(callable, arguments.values, arguments.positional, arguments.keywords);
    Py_DECREF(callable);
    if (result && expects_error) is_spent = true;
    return result;
}

// It has raw pointers, as the continuation may give up the GIL and be unwound without it.
PyObject* Entry::go_on_in_python(const Outcome& outcome) {
    if (!outcome.continuation) Py_RETURN_NONE;
    PyObject* const result = PyObject_CallOneArg(outcome.continuation, outcome.cause ? outcome.cause : Py_None);
    Py_DECREF(outcome.continuation);
    Py_XDECREF(outcome.cause);
    return result;
}

}  // namespace jitfuse
