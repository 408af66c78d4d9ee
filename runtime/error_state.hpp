// The number that stands for np.errstate and the warnings filters. jitfuse/base/error_state.py gives it its meaning.
#pragma once

#include "python.hpp"

namespace jitfuse {

// Asks Python only if the errstate or the filters have changed since the last time.
int64_t error_state();

// Whether this is the exception by which a checked plan hands its call to NumPy.
bool is_would_warn(const py::error_already_set& error);

void bind_error_state(py::module_& module);

}  // namespace jitfuse
