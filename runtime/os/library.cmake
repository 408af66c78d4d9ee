# Defines the object library `os`, which implements os.hpp for the target's system.

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_library(os OBJECT os/linux.cpp os/posix.cpp os/posix_faults.cpp)
  target_link_libraries(os PUBLIC ${CMAKE_DL_LIBS} pthread)
elseif(CMAKE_SYSTEM_NAME STREQUAL "Darwin")
  add_library(os OBJECT os/macos.cpp os/posix.cpp os/posix_faults.cpp)
  # Without the first, `ucontext_t` lacks the room for the registers that `getcontext` writes.
  target_compile_definitions(os PRIVATE _XOPEN_SOURCE=700 _DARWIN_C_SOURCE)
  if(ZIG)  # its linker makes no bundles, and Python loads a dylib as well
    set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)
  endif()
elseif(CMAKE_SYSTEM_NAME STREQUAL "Windows")
  add_library(os OBJECT os/windows.cpp)
  target_compile_definitions(os PRIVATE WIN32_LEAN_AND_MEAN)
  target_link_libraries(os PUBLIC api-ms-win-core-synch-l1-2-0)
  if(ZIG)
    execute_process(
      COMMAND "${ZIG}" dlltool -m i386:x86-64 -d "${CMAKE_CURRENT_LIST_DIR}/ucrt.def" -l "${CMAKE_BINARY_DIR}/ucrt.lib"
      COMMAND_ERROR_IS_FATAL ANY)
    target_link_libraries(os PUBLIC "${CMAKE_BINARY_DIR}/ucrt.lib")
  endif()
else()
  message(FATAL_ERROR "jitfuse builds on Linux, macOS and Windows, and not on ${CMAKE_SYSTEM_NAME}.")
endif()
