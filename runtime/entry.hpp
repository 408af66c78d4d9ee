// One line of a function's cache: guards, and what to do when they hold.
#pragma once

#include <optional>

#include "plan.hpp"

namespace jitfuse {

// A call in the vectorcall convention. Its slots start with the function, then each argument, keywords last.
struct Arguments {
    PyObject* function;
    PyObject* const* values;
    size_t positional;
    PyObject* keywords;  // a tuple of names, or null
};

class Entry {
public:
    // Like the constants of its scripts, `keywords` and `target` are borrowed.
    Entry(size_t positional, const py::tuple& keywords, const py::tuple& guards);

    // The plan's results, and then its arena, follow the guards' slots. `result` builds slot `returned` from them.
    void set_plan(std::shared_ptr<Plan> plan, std::vector<uint32_t> inputs, const py::tuple& result, uint32_t returned);
    // If the plan fails after its k-th mark, the k-th of these runs in place of `result`.
    void add_failure(const py::tuple& stores);
    void set_target(py::handle target) { target_ = target.ptr(); }

    // A new reference to the call's result, or nothing if a guard fails. `on_hit` runs once all guards have held.
    template <typename OnHit>
    std::optional<PyObject*> call(const Arguments& arguments, OnHit on_hit) const {
        if (!takes(arguments)) return std::nullopt;
        {
            Slots slots(capacity_);
            if (!admits(arguments, slots)) return std::nullopt;
            if (plan_ && plan_->has_late_guards()) {
                const std::optional<PyObject*> result = run_plan(slots);
                if (result) on_hit();
                return result;
            }
            on_hit();
            if (plan_) return run_plan(slots);
        }
        return PyObject_Vectorcall(target_, arguments.values, arguments.positional, arguments.keywords);
    }

    // Why `call` would miss: the failing guard's position and the slots so far. -1 stands for another signature.
    std::pair<ptrdiff_t, py::list> failed_guard(const Arguments& arguments) const;

    // Its guards admit calls that only the late guards of plans tell apart, so it is tried after those.
    bool is_last_resort = false;

private:
    bool takes(const Arguments& arguments) const;
    bool admits(const Arguments& arguments, Slots& slots) const;
    std::optional<PyObject*> run_plan(Slots& slots) const;

    size_t positional_, count_, capacity_, longest_failure_ = 0;
    PyObject* keywords_;
    Script guards_;
    PyObject* target_ = Py_None;
    std::shared_ptr<Plan> plan_;
    std::vector<uint32_t> inputs_;
    std::optional<Script> result_;
    std::vector<Script> failures_;
    uint32_t returned_ = 0;
};

}  // namespace jitfuse
