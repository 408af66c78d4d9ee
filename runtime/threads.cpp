#include "threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "team.hpp"

namespace jitfuse {

namespace {

std::atomic<int> thread_count{1};

int64_t nanoseconds() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// While something else has the cores, a region waits milliseconds for a thread that is not running. So each caller
// keeps count of what regions have lost against one thread, and works alone for a while when that adds up.
class Contention {
public:
    bool works_alone(int64_t now) const { return now < alone_until_; }

    void note(int64_t now, int64_t lost) {
        debt_ = std::max<int64_t>(debt_ + std::min(lost, most_at_once), 0);
        if (debt_ < most_debt) return;
        const bool goes_on = now - alone_until_ < pause_;
        pause_ = goes_on ? std::min(2 * pause_, longest_pause) : shortest_pause;
        alone_until_ = now + pause_;
        debt_ = most_debt - most_at_once;
    }

private:
    // One hiccup of the machine is not contention.
    static constexpr int64_t most_at_once = 2'000'000, most_debt = 3 * most_at_once;
    static constexpr int64_t shortest_pause = 40'000'000, longest_pause = 640'000'000;
    int64_t debt_ = 0, pause_ = shortest_pause, alone_until_ = 0;
};

// Deals out the pieces of one run of a kernel.
class Dealer {
public:
    Dealer(Kernel kernel, void** args, const Pieces& pieces) : kernel_(kernel), args_(args), pieces_(pieces) {}

    int work(bool is_caller) {
        int failure = 0;
        ++working_;
        for (int64_t piece; !failure && !pieces_.is_stopped && (piece = next_++) < pieces_.count;) {
            failure = run_on_this_thread(kernel_, args_, piece, pieces_.count);
            if (is_caller) pieces_.look();
        }
        --working_;
        for (int64_t spins = 0; is_caller && working_; ++spins) {
            pieces_.look();
            if (spins > most_spins) std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
        return failure;
    }

private:
    static constexpr int64_t most_spins = 100'000;
    Kernel kernel_;
    void** args_;
    const Pieces& pieces_;
    alignas(64) std::atomic<int64_t> next_{0};
    alignas(64) std::atomic<int> working_{0};
};

}  // namespace

int num_threads() { return thread_count.load(std::memory_order_relaxed); }

void set_num_threads(int count) { thread_count = count; }

int team_size() { return std::min(num_threads(), largest_team()); }

size_t worker_stack_bytes() {
    if (largest_team() == 1) return 0;
    size_t bytes = 0;
    const ExactTeam team(2);
#pragma omp parallel
    if (omp_get_thread_num()) bytes = stack::bytes_left();
    return bytes;
}

int run_on_this_thread(Kernel kernel, void** args, int64_t part, int64_t parts) {
    if (stack::has_room()) return kernel(args, part, parts);
    int status = 0;
    auto run = [&] { status = kernel(args, part, parts); };
    return stack::run_on_spare(stack::Task(&run)) ? status : out_of_memory;
}

int run_on_all_threads(Kernel kernel, void** args, const Pieces* pieces) {
    std::optional<Dealer> dealer;
    if (pieces) dealer.emplace(kernel, args, *pieces);
    const auto work = [&](int part, int parts) { return dealer ? dealer->work(!part) : run_on_this_thread(kernel, args, part, parts); };
    const int count = team_size();
    if (count == 1) return work(0, 1);
    thread_local Contention contention;
    const int64_t start = nanoseconds();
    if (contention.works_alone(start)) return work(0, 1);
    std::atomic<int> failure{0};
    int64_t shares[2] = {0, INT64_MAX};  // the times of the first two threads, of which one may have been held up
    const ExactTeam team(count);
#pragma omp parallel
    {
        const int part = omp_get_thread_num();
        const int64_t began = nanoseconds();
        if (int status = work(part, omp_get_num_threads())) failure = status;
        if (part < 2) shares[part] = nanoseconds() - began;
    }
    const int64_t end = nanoseconds(), lost = end - start - count * std::min(shares[0], shares[1]);
    const bool was_held_up = lost > 500'000;
    contention.note(end, was_held_up ? lost : -(end - start) / 8);
    return failure;
}

// A child would wait for ever for the team of the thread that forked, so that team ends first.
void make_threads_fork_safe() {
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

}  // namespace jitfuse
