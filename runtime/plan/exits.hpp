// The ways in which a plan can end before its last step, and the scripts that hand its state back to Python.
#pragma once

#include "../script.hpp"

namespace jitfuse {

// How far one run of a plan came.
struct Outcome {
    bool has_started = false;  // until then, nothing has happened that the caller can see
    bool has_missed = false;   // a late guard failed
    bool has_left = false;     // an exit was taken
    size_t marks = 0;
    // Strong references. The call's result is `continuation(cause)`, or None if the exit has no script.
    // The cause is what a signal's handler has raised. It waits here until the finished work is safe.
    PyObject *continuation = nullptr, *cause = nullptr;
};

// Its scripts see the guards' slots, and then a slot for each of the values that the plan hands over.
struct Exit {
    Script leave;
    uint32_t continuation;
    std::optional<Script> commit;
    uint32_t unchanged;

    // The most slots that either script appends.
    size_t capacity() const { return std::max(leave.length(), commit ? commit->length() : 0); }
    // Commits the stores, runs the signal handlers, and says whether the plan still holds. If not, `cause` may get a
    // new reference to what was raised.
    bool poll(Slots& slots, PyObject*& cause) const;
    // Gives a new reference to the continuation.
    PyObject* take(Slots& slots, PyObject*& cause) const;
};

struct Exits {
    std::vector<Exit> by_number;
    bool defers_signals = false;  // whether only polls look for signals
    bool polls_at_once = false;   // whether the first poll is not to wait, since it sets a flag that others may clear
};

}  // namespace jitfuse
