// Where arrays of CuPy and PyTorch enter a call and leave it. The function gets NumPy arrays in their place, and copies
// of just those containers that hold them. Afterwards, what it has changed in the copies is changed in the originals.
#pragma once

#include "../../python.hpp"

namespace jitfuse::cuda::foreign {

void bind_boundary(py::module_& module);

}  // namespace jitfuse::cuda::foreign
