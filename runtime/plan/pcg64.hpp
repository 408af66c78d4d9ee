// Fills arrays with the draws of a Generator, several times as fast as NumPy if its bits come from PCG64.
#pragma once

#include "../python.hpp"

namespace jitfuse::pcg64 {

void bind(py::module_& module);

}  // namespace jitfuse::pcg64
