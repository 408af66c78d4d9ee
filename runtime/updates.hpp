// Keeps the updates that threads make to shared state. Python reads and writes `totals["calls"] += 1` with no other
// thread in between, while a plan reads when it starts and writes when it ends. The GIL guards all that is here.
#pragma once

#include <chrono>
#include <list>

#include "script.hpp"

namespace jitfuse {

// A place in the one queue of calls that read some objects and then change them. Calls that share none run together.
class Claim {
public:
    Claim();
    Claim(const Claim&) = delete;
    ~Claim();

    // Claims the objects in these slots, and of an array its memory. True if the call may go on. Otherwise it has
    // waited for its turn, and must read everything again.
    bool takes(Slots& slots, const std::vector<uint32_t>& which);
    // Claims one more object, for a call that is traced and finds them as it goes. Waits if it has to.
    void add(py::handle object);

    struct Record {
        unsigned long thread;
        std::vector<Span> spans;
        std::chrono::steady_clock::time_point since;
        bool is_running;
        PyThread_type_lock wakeup;  // on which it sleeps, or null
    };

private:
    bool is_behind_another(std::chrono::steady_clock::time_point now) const;
    bool waits_for_turn();
    void sleep();

    std::list<Record>::iterator record_;
    uint64_t ended_before_;
};

void bind_updates(py::module_& module);

}  // namespace jitfuse
