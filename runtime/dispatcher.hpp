// The compiled function: a callable that tries its entries, most recently used first, and runs no Python on a hit.
#pragma once

#include "python.hpp"

namespace jitfuse {

void bind_dispatcher(py::module_& module);

}  // namespace jitfuse
