// Arrays that are worked out once from frozen ones, such as packed weights. Each dies with any of its sources.
// The GIL guards all of it.
#pragma once

#include "frozen.hpp"

namespace jitfuse::derived {

// A digest of the work, and of its sources' dtypes, shapes and strides.
using Recipe = std::pair<int64_t, int64_t>;

// A new reference to `function(*sources)`, which is called only if this recipe has not met these contents before.
PyObject* find_or_make(Recipe recipe, PyObject* function, PyObject* const* sources, size_t count);

void forget(Frozen& owner);
size_t total_bytes();

}  // namespace jitfuse::derived
