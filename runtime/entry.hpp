// One line of a function's cache: guards, and what to do when they hold.
#pragma once

#include <optional>

#include "error_state.hpp"
#include "plan/plan.hpp"
#include "updates.hpp"

namespace jitfuse {

class Entry {
public:
    // Like the constants of its scripts, `keywords`, `target` and `rehearsal` are borrowed.
    Entry(size_t positional, const py::tuple& keywords, const py::tuple& guards);

    // The plan's results, and then its arena, follow the guards' slots. `result` builds slot `returned` from them.
    void set_plan(std::shared_ptr<Plan> plan, std::vector<uint32_t> inputs, const py::tuple& result, uint32_t returned);
    // If the plan fails after its k-th mark, the k-th of these runs in place of `result`.
    void add_failure(const py::tuple& stores);
    // Adds the scripts of the plan's next exit. `continuation` and `unchanged` are slots of `leave` and `commit`.
    void add_exit(const py::tuple& leave, uint32_t continuation, const std::optional<py::tuple>& commit, uint32_t unchanged);
    // The target runs the call if there is no plan, if the plan raises WouldWarn, or if there is no memory to start it.
    // It is given the call's function and then its arguments. `True` stands for that function itself.
    void set_target(py::handle target) { target_ = target.ptr(); }
    // Is called with the plan's inputs before each run, and may raise WouldWarn while nothing has been written.
    void set_rehearsal(py::handle rehearsal) { rehearsal_ = rehearsal.ptr(); }

    // A new reference to the call's result, or `missing()` if a guard fails. `on_hit` runs once all guards have held.
    // GCC would pass a `std::optional` through memory, with a stall that shows in a tiny call.
    template <typename OnHit>
    [[gnu::always_inline]] PyObject* call(const Arguments& arguments, const OnHit& on_hit) const {
        if (!takes(arguments)) return missing();
        std::optional<Claim> claim;
        if (!claimed.empty()) claim.emplace();
        Outcome outcome;
        while (true) {
            Slots slots(capacity_, arguments.lender);
            if (!admits(arguments, slots)) return missing();
            if (claim && !claim->takes(slots, claimed)) continue;
            const bool has_hit = !plan_ || !plan_->has_late_guards();
            if (has_hit) on_hit();
            if (!plan_) break;
            PyObject* const result = run_plan(slots, outcome);
            if (!has_hit && (result ? result != missing() : outcome.has_left)) on_hit();
            if (result) return result;
            break;
        }
        if (!outcome.has_left) return run_target(arguments);
        claim.reset();
        return go_on_in_python(outcome);
    }

    bool has_plan() const { return plan_ != nullptr; }

    // Why `call` would miss: the failing guard's position and the slots so far. -1 stands for another signature.
    std::pair<ptrdiff_t, py::list> failed_guard(const Arguments& arguments) const;

    // Its guards admit calls that only the late guards of plans tell apart, so it is tried after those.
    bool is_last_resort = false;
    // It serves only while the function's account is too low for a better one.
    bool is_provisional = false;
    // It is for calls that raise, and serves no more once one has returned.
    bool expects_error = false;
    mutable bool is_spent = false;
    double earnings = 0;  // that each call adds to the account
    mutable size_t calls = 0;          // that a dispatcher has given it
    mutable double plain_seconds = 0;  // of those in which nothing compiled ran
    static inline size_t plans_run = 0;  // by all entries
    // The slots of the objects that a call reads and then changes. See `Claim`.
    std::vector<uint32_t> claimed;
    Exits exits;

private:
    bool takes(const Arguments& arguments) const;
    bool admits(const Arguments& arguments, Slots& slots) const;
    void rehearse(Slots& slots) const;
    // Null if the plan has left by an exit, or if the target is to run the call.
    PyObject* run_plan(Slots& slots, Outcome& outcome) const;
    PyObject* run_target(const Arguments& arguments) const;
    static PyObject* go_on_in_python(const Outcome& outcome);

    size_t positional_, count_, capacity_, longest_failure_ = 0;
    PyObject* keywords_;
    Script guards_;
    PyObject *target_ = Py_None, *rehearsal_ = nullptr;
    std::shared_ptr<Plan> plan_;
    std::vector<uint32_t> inputs_;
    std::optional<Script> result_;
    std::vector<Script> failures_;
    uint32_t returned_ = 0;
};

}  // namespace jitfuse
