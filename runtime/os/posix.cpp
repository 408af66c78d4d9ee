// The threads, stacks, pages and libraries that Linux and macOS have in common.
#include "posix.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <new>

#include "os.hpp"

namespace jitfuse::os {

bool Thread::start(Body body, void* argument, size_t stack_bytes) {
    body_ = body;
    argument_ = argument;
    const auto run = [](void* it) -> void* {
        const Thread& self = *static_cast<Thread*>(it);
        if (self.name_) posix::name_this_thread(self.name_);
        self.body_(self.argument_);
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_bytes) pthread_attr_setstacksize(&attributes, stack_bytes);
    pthread_t thread;
    const bool has_started = !pthread_create(&thread, &attributes, run, this);
    pthread_attr_destroy(&attributes);
    if (!has_started) return false;
    if (name_) posix::name_other_thread(thread, name_);
    handle_ = reinterpret_cast<uintptr_t>(thread);
    return true;
}

bool Thread::start_in_background(Body body, void* argument, size_t stack_bytes, const char* name) {
    name_ = name;
    sigset_t blocked, callers;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    const bool has_started = start(body, argument, stack_bytes);
    pthread_sigmask(SIG_SETMASK, &callers, nullptr);
    return has_started;
}

void Thread::join() { pthread_join(reinterpret_cast<pthread_t>(handle_), nullptr); }

void at_fork(void (*before)(), void (*after_in_parent)(), void (*after_in_child)()) {
    pthread_atfork(before, after_in_parent, after_in_child);
}

struct Fiber::State {
    static constexpr size_t guard_bytes = size_t{1} << 20;

    ~State() {
        if (memory) unmap_pages(memory, bytes);
    }

    char* memory = nullptr;
    size_t bytes = 0;  // with the guard
    ucontext_t caller{}, own{};
};

Fiber::Fiber() : state_(new (std::nothrow) State) {}

Fiber::~Fiber() = default;

std::unique_ptr<Fiber> Fiber::with_stack(size_t bytes) {
    std::unique_ptr<Fiber> fiber(new (std::nothrow) Fiber);
    if (!fiber || !fiber->state_) return nullptr;
    State& state = *fiber->state_;
    state.bytes = State::guard_bytes + bytes;
    void* const memory = mmap(nullptr, state.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE | posix::stack_flags, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    state.memory = static_cast<char*>(memory);
    return protect_pages(state.memory + State::guard_bytes, bytes, Access::read_and_write) ? std::move(fiber) : nullptr;
}

// Apple calls these functions deprecated, and has nothing in their place.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

bool Fiber::start(void (*body)()) {
    // `makecontext` needs only the top of the stack, and on Apple silicon it clears all that it is told of.
    constexpr size_t top_bytes = size_t{16} << 10;
    if (getcontext(&state_->own)) return false;
    state_->own.uc_stack.ss_sp = state_->memory + state_->bytes - top_bytes;
    state_->own.uc_stack.ss_size = top_bytes;
    state_->own.uc_link = &state_->caller;
    makecontext(&state_->own, body, 0);
    return !swapcontext(&state_->caller, &state_->own);
}

void Fiber::resume() { swapcontext(&state_->caller, &state_->own); }

void Fiber::suspend() { swapcontext(&state_->own, &state_->caller); }

#pragma GCC diagnostic pop

size_t page_bytes() {
    static const size_t bytes = sysconf(_SC_PAGESIZE);
    return bytes;
}

size_t physical_bytes() { return sysconf(_SC_PHYS_PAGES) * page_bytes(); }

void* map_pages(size_t bytes) {
    void* const first = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    return first == MAP_FAILED ? nullptr : first;
}

void unmap_pages(void* first, size_t bytes) { munmap(first, bytes); }

void discard_pages(void* start, size_t bytes) {
    const size_t page = page_bytes();
    if (std::align(page, page, start, bytes)) madvise(start, bytes / page * page, posix::discard_advice);
}

bool protect_pages(void* first, size_t bytes, Access access) {
    return !mprotect(first, bytes, access == Access::read ? PROT_READ : PROT_READ | PROT_WRITE);
}

Library::Library(const char* name) : handle_(dlopen(name, RTLD_NOW)), error_(handle_ ? "" : dlerror()) {}

void* Library::symbol(const char* name) const { return dlsym(handle_, name); }

}  // namespace jitfuse::os
