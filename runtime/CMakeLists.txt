cmake_minimum_required(VERSION 3.21)
project(jitfuse_runtime LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
option(JITFUSE_WERROR "Treat warnings as errors" OFF)
option(JITFUSE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(JITFUSE_ONEDNN "Use oneDNN, if it is found" ON)

# GCC for Windows spills AVX vectors to a stack that it has not aligned.
if(MSVC OR (WIN32 AND NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang"))
  message(FATAL_ERROR "On Windows, jitfuse needs Clang with GNU options. `pip install .` fetches one by itself.")
endif()
if(WIN32 AND NOT SKBUILD_SOABI MATCHES "amd64")
  message(FATAL_ERROR "On Windows, jitfuse needs a 64-bit Python for x86.")
endif()
if(CMAKE_OSX_ARCHITECTURES MATCHES ";")
  message(FATAL_ERROR "jitfuse builds for one architecture at a time, and not for ${CMAKE_OSX_ARCHITECTURES}.")
endif()

if(CMAKE_CROSSCOMPILING)  # then Python_INCLUDE_DIR and Python_NumPy_INCLUDE_DIRS are given
  find_package(Python REQUIRED COMPONENTS Development.Module)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
endif()
set(PYBIND11_NOPYTHON ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)  # or pybind11 tries out flags for it
find_package(pybind11 CONFIG REQUIRED)

add_library(python_headers INTERFACE)
target_link_libraries(python_headers INTERFACE pybind11::headers Python::Module)
target_include_directories(python_headers SYSTEM INTERFACE ${Python_NumPy_INCLUDE_DIRS})
# A wheel has a C++ library of its own, so its extensions must not share pybind11's state, such as the translators of
# exceptions, with those of other packages.
target_compile_definitions(python_headers INTERFACE PYBIND11_COMPILER_TYPE="_jitfuse")
if(WIN32)  # before Python 3.12, pyconfig.h knows only from MSVC that sizes have 64 bits
  target_compile_definitions(python_headers INTERFACE MS_WIN64=)
endif()

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_compile_options(-Wall -Wextra $<$<BOOL:${JITFUSE_WERROR}>:-Werror>)
if(JITFUSE_SANITIZE)
  add_compile_options(-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

include(os/library.cmake)

set(suffix .so)
if(WIN32)
  set(suffix .pyd)
endif()

function(jitfuse_extension name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX .${SKBUILD_SOABI}${suffix})
  target_link_libraries(${name} PRIVATE python_headers)
  install(TARGETS ${name} DESTINATION jitfuse)
endfunction()

jitfuse_extension(_runtime
  call_tree.cpp dispatcher.cpp entry.cpp error_state.cpp module.cpp openmp.cpp rehearsal.cpp script.cpp stack.cpp threads.cpp
  tripwire.cpp updates.cpp workers.cpp memory/derived.cpp memory/frozen.cpp memory/pool.cpp memory/write_watch.cpp
  plan/device_steps.cpp plan/exits.cpp plan/generators.cpp plan/host_steps.cpp plan/nests.cpp
  plan/plan.cpp plan/polls.cpp plan/run.cpp)
target_link_libraries(_runtime PRIVATE os)
# One translation unit: pybind11 is parsed once, and the path of a hit is inlined.
set_target_properties(_runtime PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Without these, where the code happens to lie changes the time of a tiny call by a third.
target_compile_options(_runtime PRIVATE -falign-functions=64 -falign-loops=32)

# A part of the runtime that has flags of its own.
function(jitfuse_part name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name} PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
  target_link_libraries(_runtime PRIVATE ${name})
endfunction()

# The draws are here because in the main unit they would use up the inlining that the path of a hit needs.
jitfuse_part(routines
  routines/buckets.cpp routines/call.cpp routines/compaction.cpp routines/moving.cpp routines/ranks.cpp routines/sets.cpp
  routines/sorting.cpp routines/sparse/products.cpp routines/ufunc_loops.cpp routines/windows.cpp
  plan/pcg64.cpp)
target_link_libraries(routines PRIVATE python_headers)
target_compile_definitions(routines PRIVATE NO_IMPORT_ARRAY)

function(jitfuse_vector_loops bytes)
  jitfuse_part(vector_loops_${bytes} routines/vector/loops.cpp)
  target_compile_options(vector_loops_${bytes} PRIVATE -DVECTOR_BYTES=${bytes} ${ARGN})
endfunction()

jitfuse_vector_loops(16)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" IS_X86_64)  # CMAKE_SYSTEM_PROCESSOR may be the host's on macOS and Windows
if(IS_X86_64)
  jitfuse_vector_loops(32 -mavx2 -mpopcnt)
  jitfuse_vector_loops(64 -mavx512bw -mavx512dq -mavx512vl -mpopcnt -mprefer-vector-width=512)
endif()

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")  # the GPU and oneDNN are for Linux alone
  return()
endif()

jitfuse_extension(_cuda
  cuda/call.cpp cuda/copies.cpp cuda/driver.cpp cuda/module.cpp cuda/queue.cpp cuda/steps.cpp
  cuda/foreign/boundary.cpp cuda/foreign/containers.cpp cuda/foreign/flags.cpp cuda/foreign/library.cpp
  cuda/foreign/loans.cpp cuda/foreign/vacant.cpp)
target_link_libraries(_cuda PRIVATE os)
target_compile_options(_cuda PRIVATE -O2)
set_target_properties(_cuda PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(JITFUSE_ONEDNN)
  include(onednn/find.cmake)
endif()
if(ONEDNN_FOUND)
  message(STATUS "Using oneDNN: ${ONEDNN_LIBRARY}")
  jitfuse_extension(_onednn onednn/exact.cpp onednn/module.cpp onednn/primitive.cpp onednn/routine.cpp onednn/step.cpp)
  target_include_directories(_onednn SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(_onednn PRIVATE ${ONEDNN_LIBRARY})
  target_compile_options(_onednn PRIVATE -ffp-contract=off -fno-trapping-math)
  set_target_properties(_onednn PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(NOT ONEDNN_FROM_WHEEL)  # jitfuse/target/onednn.py then loads this library, and not the wheel's
    file(WRITE ${CMAKE_BINARY_DIR}/_onednn.path "${ONEDNN_LIBRARY}")
    install(FILES ${CMAKE_BINARY_DIR}/_onednn.path DESTINATION jitfuse)
  endif()
else()
  message(STATUS "Building without oneDNN: generated code will run every product")
endif()
