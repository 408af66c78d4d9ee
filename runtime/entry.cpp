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
    std::vector<PyObject*> inputs;
    for (uint32_t slot : inputs_) inputs.push_back(slots[slot]);
    slots.holds_gil = false;  // the call may give up the GIL and be unwound without it
    PyObject* const returned = PyObject_Vectorcall(rehearsal_, inputs.data(), inputs.size(), nullptr);
    slots.holds_gil = true;
    own(returned);
}

PyObject* Entry::run_plan(Slots& slots) const {
    if (rehearsal_) rehearse(slots);
    size_t marks = 0;
    try {
        if (!plan_->run(slots, inputs_, marks)) return missing();
    } catch (const std::exception& error) {
        const auto* raised = dynamic_cast<const py::error_already_set*>(&error);
        if (marks && !(raised && is_would_warn(*raised))) failures_.at(marks - 1).run(slots);
        throw;
    }
    if (!result_->run(slots)) throw std::runtime_error("jitfuse could not build the result of a call");
    return Py_NewRef(slots[returned_]);
}

}  // namespace jitfuse
