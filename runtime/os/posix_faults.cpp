// Catches writes to read-only pages on Linux and macOS, with a handler of signals that shares them with others.
#include <cerrno>
#include <utility>

#include "os.hpp"
#include "posix.hpp"

namespace jitfuse::os {

namespace {

std::atomic<WriteHandler> write_handler{nullptr};

// A handler that is installed later may pass faults back to ours. So that this never goes round in a circle, ours has
// a copy for each handler that it has replaced, which passes faults on to that one alone.
constexpr size_t most_replaced = 8;
struct Replaced {
    std::array<struct sigaction, most_replaced> actions;
    size_t count;
};
std::array<Replaced, std::tuple_size_v<decltype(posix::write_signals)>> replaced_by_signal;

Replaced& replaced_for(int number) { return replaced_by_signal[number != posix::write_signals[0]]; }

void pass_on(const struct sigaction& next, int number, siginfo_t* info, void* context) {
    const posix::Origin origin = posix::origin_of(*info);
    if (next.sa_handler == SIG_IGN && origin == posix::Origin::sent) return;
    const bool is_function = next.sa_handler != SIG_DFL && next.sa_handler != SIG_IGN;
    if (!is_function || next.sa_flags & SA_RESETHAND) signal(number, SIG_DFL);
    if (is_function) {
        next.sa_flags & SA_SIGINFO ? next.sa_sigaction(number, info, context) : next.sa_handler(number);
    } else if (origin != posix::Origin::fault) {  // a real fault comes again by itself
        raise(number);
    }
}

template <size_t Copy>
void on_fault(int number, siginfo_t* info, void* context) {
    const int callers_errno = errno;
    const bool is_ours = posix::may_be_denied_write(*info) && write_handler.load()(info->si_addr);
    if (!is_ours) pass_on(replaced_for(number).actions[Copy], number, info, context);
    errno = callers_errno;
}

template <size_t... Copies>
constexpr auto handlers_for(std::index_sequence<Copies...>) {
    return std::array{&on_fault<Copies>...};
}
constexpr auto handlers = handlers_for(std::make_index_sequence<most_replaced>());

bool install_handler(int number) {
    struct sigaction current {};
    sigaction(number, nullptr, &current);
    for (const auto handler : handlers) {
        if (current.sa_sigaction == handler) return true;
    }
    auto& [actions, count] = replaced_for(number);
    size_t copy = 0;
    while (copy < count && actions[copy].sa_handler != current.sa_handler) ++copy;
    if (copy == most_replaced) return false;
    if (copy == count) actions[count++] = current;
    struct sigaction ours {};
    ours.sa_sigaction = handlers[copy];
    ours.sa_mask = current.sa_mask;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | (current.sa_flags & SA_NODEFER);  // the next may report a full stack
    return !sigaction(number, &ours, nullptr);
}

}  // namespace

bool catch_writes(WriteHandler handler) {
    write_handler = handler;
    for (int number : posix::write_signals) {
        if (number && !install_handler(number)) return false;
    }
    return true;
}

}  // namespace jitfuse::os
