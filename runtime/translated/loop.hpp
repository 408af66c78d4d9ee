// Runs a translated loop. If it backs out, all is as it was before, and Python can run the loop instead.
#pragma once

#include "../python.hpp"

namespace jitfuse::translated {

void bind_loop(py::module_& module);

}  // namespace jitfuse::translated
