# A toolchain of the Clang, linker and system headers in the `ziglang` package, which the build's Python must have.
# Windows always uses it, as the runtime has GNU extensions that MSVC lacks. tools/wheels/build.py cross-compiles with it.
#
# ZIG_TARGET is Zig's name for the system, such as aarch64-macos.11.0.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG ZIG_TARGET)
if(NOT ZIG)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import shutil, ziglang; print(shutil.which('zig', path=ziglang.__path__[0]), end='')"
    OUTPUT_VARIABLE found ERROR_QUIET)
  if(NOT EXISTS "${found}")
    message(FATAL_ERROR "This build of jitfuse needs a compiler from the package ziglang. Run: pip install ziglang")
  endif()
  file(TO_CMAKE_PATH "${found}" found)
  set(ZIG "${found}" CACHE FILEPATH "The zig program")
endif()

string(REGEX MATCH "^([^-]+)-([a-z]+)" _ "${ZIG_TARGET}")
set(CMAKE_SYSTEM_PROCESSOR ${CMAKE_MATCH_1})
if(CMAKE_MATCH_2 STREQUAL "macos")
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_INSTALL_NAME_TOOL "${ZIG}")  # CMake insists on one, and has no use for it here
elseif(NOT CMAKE_HOST_WIN32)
  set(CMAKE_SYSTEM_NAME Windows)
endif()

set(CMAKE_CXX_COMPILER "${ZIG}" c++ -target ${ZIG_TARGET})
set(CMAKE_RC_COMPILER "${ZIG}")  # CMake insists on one, and there are no resources
# Zig builds its C++ library for each level of optimisation, so CMake's own trials use the build's.
set(CMAKE_CXX_FLAGS_INIT -O3)
set(CMAKE_MODULE_LINKER_FLAGS_INIT -s)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
