// What is particular to Windows.
#include <windows.h>
// The others need that one first.
#include <process.h>
#include <tlhelp32.h>

#include <new>
#include <system_error>

#include "../cpu.hpp"
#include "os.hpp"

namespace jitfuse::os {

namespace {

// Windows lists a process's threads in the order in which they began.
DWORD first_thread() {
    const HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    if (snapshot == INVALID_HANDLE_VALUE) return 0;
    THREADENTRY32 entry{};
    entry.dwSize = sizeof entry;
    bool is_found = Thread32First(snapshot, &entry);
    while (is_found && entry.th32OwnerProcessID != GetCurrentProcessId()) is_found = Thread32Next(snapshot, &entry);
    CloseHandle(snapshot);
    return is_found ? entry.th32ThreadID : 0;
}

std::atomic<WriteHandler> write_handler{nullptr};

LONG WINAPI on_exception(EXCEPTION_POINTERS* pointers) {
    const EXCEPTION_RECORD& record = *pointers->ExceptionRecord;
    if (record.ExceptionCode != EXCEPTION_ACCESS_VIOLATION || record.ExceptionInformation[0] != EXCEPTION_WRITE_FAULT) {
        return EXCEPTION_CONTINUE_SEARCH;
    }
    const DWORD callers_error = GetLastError();
    const bool is_ours = write_handler.load()(reinterpret_cast<const void*>(record.ExceptionInformation[1]));
    SetLastError(callers_error);
    return is_ours ? EXCEPTION_CONTINUE_EXECUTION : EXCEPTION_CONTINUE_SEARCH;
}

}  // namespace

const char* const openmp_name = nullptr;

bool Thread::start(Body body, void* argument, size_t stack_bytes) {
    body_ = body;
    argument_ = argument;
    const auto run = [](void* it) -> unsigned {
        const Thread& self = *static_cast<Thread*>(it);
        self.body_(self.argument_);
        return 0;
    };
    handle_ = _beginthreadex(nullptr, stack_bytes, run, this, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
    return handle_;
}

// Ctrl-C comes on a thread of its own, so there is nothing to block.
bool Thread::start_in_background(Body body, void* argument, size_t stack_bytes, const char* name) {
    name_ = name;
    return start(body, argument, stack_bytes);
}

void Thread::join() {
    WaitForSingleObject(reinterpret_cast<HANDLE>(handle_), INFINITE);
    CloseHandle(reinterpret_cast<HANDLE>(handle_));
}

bool is_main_thread() {
    static const DWORD first = first_thread();
    return GetCurrentThreadId() == first;
}

void sleep_while_equal(const std::atomic<int>& word, int value, std::chrono::milliseconds longest) {
    WaitOnAddress(const_cast<std::atomic<int>*>(&word), &value, sizeof value, longest.count() ? longest.count() : INFINITE);
}

void wake_all(const std::atomic<int>& word) { WakeByAddressAll(const_cast<std::atomic<int>*>(&word)); }

int64_t coarse_now_ns() { return GetTickCount64() * 1'000'000; }

void at_fork(void (*)(), void (*)(), void (*)()) {}

int current_cpu() { return -1; }

void leave_cpu(int) {}

std::vector<int> cpus_of_this_thread() { return {}; }

void confine_this_thread(const std::vector<int>&) {}

StackBounds own_stack() {
    ULONG_PTR low, high;
    GetCurrentThreadStackLimits(&low, &high);
    return {low, high - low};
}

// Only a stack that Windows has made will do: it checks the stack's bounds when it probes, grows or unwinds it.
struct Fiber::State {
    ~State() {
        if (own) DeleteFiber(own);
    }

    // A fiber that returns would end its thread, so this one runs each body in turn.
    static void WINAPI run(void* it) {
        for (State& state = *static_cast<State*>(it);; SwitchToFiber(state.caller)) {
            state.float_mode.adopt();
            state.body();
            state.body = nullptr;
        }
    }

    void* own = nullptr;
    void* caller = nullptr;
    void (*body)() = nullptr;  // null once it has returned
    cpu::FloatMode float_mode;
    bool has_converted_thread = false;
};

Fiber::Fiber() : state_(new (std::nothrow) State) {}

Fiber::~Fiber() = default;

std::unique_ptr<Fiber> Fiber::with_stack(size_t bytes) {
    std::unique_ptr<Fiber> fiber(new (std::nothrow) Fiber);
    if (!fiber || !fiber->state_) return nullptr;
    fiber->state_->own = CreateFiberEx(0, bytes, FIBER_FLAG_FLOAT_SWITCH, State::run, fiber->state_.get());
    return fiber->state_->own ? std::move(fiber) : nullptr;
}

bool Fiber::start(void (*body)()) {
    state_->has_converted_thread = !IsThreadAFiber();
    if (state_->has_converted_thread && !ConvertThreadToFiberEx(nullptr, FIBER_FLAG_FLOAT_SWITCH)) return false;
    state_->body = body;
    state_->float_mode = cpu::FloatMode::current();
    resume();
    return true;
}

void Fiber::resume() {
    state_->caller = GetCurrentFiber();
    SwitchToFiber(state_->own);
    if (!state_->body && state_->has_converted_thread) ConvertFiberToThread();
}

void Fiber::suspend() { SwitchToFiber(state_->caller); }

size_t page_bytes() {
    SYSTEM_INFO info;
    GetSystemInfo(&info);
    return info.dwPageSize;
}

size_t physical_bytes() {
    MEMORYSTATUSEX status{};
    status.dwLength = sizeof status;
    GlobalMemoryStatusEx(&status);
    return status.ullTotalPhys;
}

void* map_pages(size_t bytes) { return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void unmap_pages(void* first, size_t) { VirtualFree(first, 0, MEM_RELEASE); }

void discard_pages(void* start, size_t bytes) {
    const size_t page = page_bytes();
    if (std::align(page, page, start, bytes)) VirtualAlloc(start, bytes / page * page, MEM_RESET, PAGE_READWRITE);
}

void prefer_huge_pages(void*, size_t) {}

bool protect_pages(void* first, size_t bytes, Access access) {
    DWORD before;
    return VirtualProtect(first, bytes, access == Access::read ? PAGE_READONLY : PAGE_READWRITE, &before);
}

// The new entry is there before the old one goes, so no write of another thread's finds neither.
bool catch_writes(WriteHandler handler) {
    static void* entry = nullptr;
    write_handler = handler;
    void* const newer = AddVectoredExceptionHandler(true, on_exception);
    if (!newer) return false;
    if (entry) RemoveVectoredExceptionHandler(entry);
    entry = newer;
    return true;
}

Library::Library(const char* name) : handle_(LoadLibraryExA(name, nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)) {
    if (const DWORD code = GetLastError(); !handle_) error_ = name + (": " + std::system_category().message(code));
}

void* Library::symbol(const char* name) const { return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name)); }

}  // namespace jitfuse::os
