#include "rehearsal.hpp"

#include <algorithm>
#include <chrono>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <utility>

namespace jitfuse::rehearsal {

namespace {

// Only one thread rehearses at a time, and the phases are its own.
std::atomic<std::thread::id> rehearser{std::thread::id()};
std::vector<Phase> phases;

}  // namespace

void begin() {
    std::thread::id nobody;
    if (!rehearser.compare_exchange_strong(nobody, std::this_thread::get_id())) throw std::runtime_error("a rehearsal is under way");
}

std::vector<Phase> end() {
    if (!is_on()) throw std::runtime_error("this thread is not rehearsing");
    std::vector<Phase> found = std::exchange(phases, {});
    rehearser = std::thread::id();
    return found;
}

bool is_on() {
    const std::thread::id thread = rehearser.load(std::memory_order_relaxed);
    return thread != std::thread::id() && thread == std::this_thread::get_id();
}

int run(Kernel kernel, void** args, int64_t parts, int threads) {
    using Clock = std::chrono::steady_clock;
    std::vector<int64_t> busy(threads);  // a heap, with the least first
    int failure = 0;
    Clock::time_point start = Clock::now();
    for (int64_t part = 0; part < parts && !failure; ++part) {
        failure = run_on_this_thread(kernel, args, part, parts);
        std::pop_heap(busy.begin(), busy.end(), std::greater{});
        const Clock::time_point now = Clock::now();
        busy.back() += (now - std::exchange(start, now)) / std::chrono::nanoseconds(1);
        std::push_heap(busy.begin(), busy.end(), std::greater{});
    }
    phases.emplace_back(threads, std::accumulate(busy.begin(), busy.end(), int64_t{0}), *std::max_element(busy.begin(), busy.end()));
    return failure;
}

}  // namespace jitfuse::rehearsal
