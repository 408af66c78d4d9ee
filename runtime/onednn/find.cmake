# Sets ONEDNN_FOUND, ONEDNN_FROM_WHEEL, ONEDNN_INCLUDE_DIR and ONEDNN_LIBRARY for a oneDNN 3 that threads with OpenMP.

# Intel's wheels install beside site-packages, which in pip's isolated build is not under the interpreter's prefix.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c [[
import importlib.metadata as m
files = [f for name in ("onednn-cpu-gomp", "onednn-devel-cpu-gomp") for f in m.files(name)]
print(*(f.locate().resolve().parent.parent for f in files if f.name == "libdnnl.so.3"), sep=";", end=";")
print(*(f.locate().resolve().parent.parent for f in files if f.name == "dnnl_config.h"), sep=";", end="")
]]
  OUTPUT_VARIABLE wheel_prefixes ERROR_QUIET)

find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl_version.h HINTS ${wheel_prefixes} PATH_SUFFIXES include NO_CACHE)
find_library(ONEDNN_LIBRARY NAMES libdnnl.so.3 dnnl NAMES_PER_DIR HINTS ${wheel_prefixes} PATH_SUFFIXES lib NO_CACHE)

set(ONEDNN_FOUND FALSE)
if(ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  file(STRINGS "${ONEDNN_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h" major REGEX "define DNNL_VERSION_MAJOR +3")
  file(STRINGS "${ONEDNN_INCLUDE_DIR}/oneapi/dnnl/dnnl_config.h" openmp
    REGEX "define DNNL_CPU_THREADING_RUNTIME +DNNL_RUNTIME_OMP")
  if(major AND openmp)
    set(ONEDNN_FOUND TRUE)
    file(REAL_PATH "${ONEDNN_LIBRARY}" library)
    cmake_path(GET library PARENT_PATH folder)
    cmake_path(GET folder PARENT_PATH prefix)
    if(prefix IN_LIST wheel_prefixes)
      set(ONEDNN_FROM_WHEEL TRUE)
    endif()
  endif()
endif()
