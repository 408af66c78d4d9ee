#include "write_watch.hpp"

#include <signal.h>
#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <utility>

namespace jitfuse {

namespace {

// Each splits a mapping in three, and Linux allows a process 65,530.
std::array<WriteWatch, 8192> watches;

// A handler that is installed later may pass faults back to ours. So that this never goes round in a circle, ours has
// a copy for each handler that it has replaced, which passes faults on to that one alone.
constexpr size_t most_replaced = 8;
std::array<struct sigaction, most_replaced> replaced;
size_t replaced_count = 0;

void pass_on(const struct sigaction& next, int number, siginfo_t* info, void* context) {
    const bool was_sent = info->si_code <= 0;
    if (next.sa_handler == SIG_IGN && was_sent) return;
    const bool is_function = next.sa_handler != SIG_DFL && next.sa_handler != SIG_IGN;
    if (!is_function || next.sa_flags & SA_RESETHAND) signal(number, SIG_DFL);
    if (is_function) {
        next.sa_flags & SA_SIGINFO ? next.sa_sigaction(number, info, context) : next.sa_handler(number);
    } else if (was_sent) {  // a real fault comes again by itself
        raise(number);
    }
}

template <size_t Copy>
void on_fault(int number, siginfo_t* info, void* context) {
    const int callers_errno = errno;
    if (info->si_code != SEGV_ACCERR || !WriteWatch::let_write(info->si_addr)) pass_on(replaced[Copy], number, info, context);
    errno = callers_errno;
}

template <size_t... Copies>
constexpr auto handlers_for(std::index_sequence<Copies...>) {
    return std::array{&on_fault<Copies>...};
}
constexpr auto handlers = handlers_for(std::make_index_sequence<most_replaced>());

bool install_handler() {
    struct sigaction current {};
    sigaction(SIGSEGV, nullptr, &current);
    for (const auto handler : handlers) {
        if (current.sa_sigaction == handler) return true;
    }
    size_t copy = 0;
    while (copy < replaced_count && replaced[copy].sa_handler != current.sa_handler) ++copy;
    if (copy == most_replaced) return false;
    if (copy == replaced_count) replaced[replaced_count++] = current;
    struct sigaction ours {};
    ours.sa_sigaction = handlers[copy];
    ours.sa_mask = current.sa_mask;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | (current.sa_flags & SA_NODEFER);  // the next may report a full stack
    return !sigaction(SIGSEGV, &ours, nullptr);
}

}  // namespace

WriteWatch::Handle WriteWatch::over(void* pages, size_t bytes) {
    for (WriteWatch& watch : watches) {
        if (watch.first_) continue;
        watch.bytes_ = bytes;
        watch.first_ = static_cast<char*>(pages);
        return Handle(&watch);
    }
    return nullptr;
}

void WriteWatch::Stop::operator()(WriteWatch* watch) const {
    mprotect(watch->first_, watch->bytes_, PROT_READ | PROT_WRITE);
    watch->first_ = nullptr;
}

// This clears the flag before it protects, and the handler sets it after it unprotects. So however they meet, pages
// that can be written end up with the flag set.
bool WriteWatch::arm() {
    has_seen_write_ = false;
    if (install_handler() && !mprotect(first_, bytes_, PROT_READ)) return true;
    has_seen_write_ = true;
    return false;
}

bool WriteWatch::let_write(const void* address) {
    for (WriteWatch& watch : watches) {
        char* const first = watch.first_;
        const size_t bytes = watch.bytes_, offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(first);
        if (!first || offset >= bytes || watch.first_ != first) continue;
        if (mprotect(first, bytes, PROT_READ | PROT_WRITE)) return false;
        watch.has_seen_write_ = true;
        return true;
    }
    return false;
}

void WriteWatch::reinstall_handler() {
    if (replaced_count) install_handler();
}

}  // namespace jitfuse
