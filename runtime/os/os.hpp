// All that the runtime asks of the operating system. No file outside this folder includes a system's own header.
// Linux has linux.cpp, macOS has macos.cpp, both have posix.cpp and posix_faults.cpp, and Windows has windows.cpp.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace jitfuse::os {

// Threads

// The object must outlive its thread, which runs `body(argument)`.
class Thread {
public:
    using Body = void (*)(void*);

    // False if the system refuses. With `stack_bytes` of 0, the stack has the system's usual size.
    bool start(Body body, void* argument, size_t stack_bytes);
    // The same for a thread that hears no signal but those of its own faults, as the others are for the program.
    bool start_in_background(Body body, void* argument, size_t stack_bytes, const char* name);
    void join();

private:
    Body body_ = nullptr;
    void* argument_ = nullptr;
    const char* name_ = nullptr;
    uintptr_t handle_ = 0;
};

// Whether this is the process's first thread, or in a forked child the thread that forked.
bool is_main_thread();

// It may also return for no reason. With a `longest` of zero there is no limit.
void sleep_while_equal(const std::atomic<int>& word, int value, std::chrono::milliseconds longest = {});
void wake_all(const std::atomic<int>& word);

// A steady clock that is cheap to read, and may lag by some milliseconds.
int64_t coarse_now_ns();

// Any of them may be null. Windows has no fork.
void at_fork(void (*before)(), void (*after_in_parent)(), void (*after_in_child)());

// CPUs. Only on Linux does a thread inherit its creator's affinity, or stay on a busy CPU, so elsewhere these do nothing.

int current_cpu();  // or -1
void leave_cpu(int cpu);
std::vector<int> cpus_of_this_thread();
// With an empty list, the thread gets the CPUs of the main thread.
void confine_this_thread(const std::vector<int>& cpus);

// Stacks

struct StackBounds {
    uintptr_t low;
    size_t size;  // 0 if it is not known
};

// Those of the stack that the calling thread began on. It must be on that stack now.
StackBounds own_stack();

// A second stack for one thread, with guard pages below it. Only the pages that are touched take memory.
class Fiber {
public:
    // Null if there is no memory.
    static std::unique_ptr<Fiber> with_stack(size_t bytes);
    ~Fiber();

    // Both go to the fiber, and come back when its body suspends or returns. The body begins in the caller's
    // floating-point mode, and must not throw. `start` gives false if the system refuses.
    bool start(void (*body)());
    void resume();
    void suspend();

private:
    struct State;
    Fiber();
    std::unique_ptr<State> state_;
};

// Memory

size_t page_bytes();
size_t physical_bytes();

// Writeable pages that take no memory until they are touched, or null.
void* map_pages(size_t bytes);
void unmap_pages(void* first, size_t bytes);
// Lets the system take back the whole pages within a range. They stay writeable, and may then hold anything.
void discard_pages(void* start, size_t bytes);
void prefer_huge_pages(void* first, size_t bytes);

enum class Access { read, read_and_write };
// It is safe in a `WriteHandler`.
bool protect_pages(void* first, size_t bytes, Access access);

// Runs on a thread that has written to a read-only page, and gives true if the write is to be tried again. It may do
// only what a signal's handler may.
using WriteHandler = bool (*)(const void* address);

// Puts the process's one such handler in front of any other, to which all faults that it refuses go on. Only one thread
// may be in here at a time.
bool catch_writes(WriteHandler handler);

// Libraries

// A shared library, which stays loaded.
class Library {
public:
    explicit Library(const char* name);
    explicit operator bool() const { return handle_; }
    const std::string& error() const { return error_; }

    // Sets a pointer to the function of that name, or to null. Gives whether there is one.
    template <typename Function>
    bool find(const char* name, Function*& function) const {
        return (function = reinterpret_cast<Function*>(handle_ ? symbol(name) : nullptr));
    }

private:
    void* symbol(const char* name) const;

    void* handle_;
    std::string error_;
};

extern const char* const openmp_name;  // null where no one OpenMP library is the system's

}  // namespace jitfuse::os
