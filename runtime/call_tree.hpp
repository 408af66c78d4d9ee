// Counts and times the calls of a program's own Python functions, by the path of calls that led to each.
//
// It is a frame evaluation hook (PEP 523), which costs some tens of nanoseconds a call and nothing between calls.
// A profile hook would slow every instruction of Python 3.11.
#pragma once

#include "python.hpp"

namespace jitfuse {

void bind_call_tree(py::module_& module);

}  // namespace jitfuse
