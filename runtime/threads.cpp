#include "threads.hpp"

#include <algorithm>

#include "openmp.hpp"
#include "rehearsal.hpp"
#include "workers.hpp"

namespace jitfuse {

namespace {

std::atomic<int> thread_count{1};

// Deals out the pieces of one run of a kernel.
struct Dealer {
    Kernel kernel;
    void** args;
    const Pieces& pieces;
    alignas(64) std::atomic<int64_t> next{0};

    // A `Kernel` whose one argument is the dealer. Part 0 is the caller's, and ends only when no piece is left.
    static int work(void** dealer, int64_t part, int64_t) {
        auto& [kernel, args, pieces, next] = *static_cast<Dealer*>(*dealer);
        int failure = 0;
        for (int64_t piece; !failure && !pieces.is_stopped && (piece = next++) < pieces.count;) {
            failure = kernel(args, piece, pieces.count);
            if (!part) pieces.look();
        }
        return failure;
    }
};

// A thread with this many tasks has its share cut into a few parts, so that others can take some over if its core is slow.
constexpr int tasks_for_stealing = 64, parts_for_stealing = 4;

}  // namespace

int num_threads() { return thread_count.load(std::memory_order_relaxed); }

void set_num_threads(int count) { thread_count = std::clamp(count, 1, workers::most_threads); }

int team_size() { return std::min(num_threads(), openmp::most_threads()); }

int run_on_this_thread(Kernel kernel, void** args, int64_t part, int64_t parts) {
    if (stack::has_room()) return kernel(args, part, parts);
    int status = 0;
    auto run = [&] { status = kernel(args, part, parts); };
    return stack::run_on_spare(stack::Task(&run)) ? status : out_of_memory;
}

int run_in_tasks(Kernel kernel, void** args, int64_t tasks) {
    const int size = team_size(), threads = tasks ? std::min<int64_t>(size, tasks) : size;
    if (threads == 1) return run_on_this_thread(kernel, args);
    const workers::Cut cut{threads, tasks >= tasks_for_stealing * threads ? parts_for_stealing : 1};
    return rehearsal::is_on() ? rehearsal::run(kernel, args, threads * cut.parts_each, threads) : workers::run(kernel, args, size, cut);
}

int run_in_pieces(Kernel kernel, void** args, const Pieces& pieces) {
    const int size = team_size(), threads = std::min<int64_t>(size, pieces.count);
    if (threads > 1 && rehearsal::is_on()) return rehearsal::run(kernel, args, pieces.count, threads);
    Dealer dealer{kernel, args, pieces};
    void* argument = &dealer;
    return threads == 1 ? run_on_this_thread(Dealer::work, &argument) : workers::run(Dealer::work, &argument, size, {threads, 1}, &pieces.look);
}

}  // namespace jitfuse
