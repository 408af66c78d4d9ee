#include "threads.hpp"

#include <algorithm>

#include "openmp.hpp"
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

int run_on_team(Kernel kernel, void** args, const stack::Task* look) {
    const int size = team_size();
    return size == 1 ? run_on_this_thread(kernel, args) : workers::run(kernel, args, size, look);
}

}  // namespace

int num_threads() { return thread_count.load(std::memory_order_relaxed); }

void set_num_threads(int count) { thread_count = std::clamp(count, 1, workers::most_parts); }

int team_size() { return std::min(num_threads(), openmp::most_threads()); }

int run_on_this_thread(Kernel kernel, void** args, int64_t part, int64_t parts) {
    if (stack::has_room()) return kernel(args, part, parts);
    int status = 0;
    auto run = [&] { status = kernel(args, part, parts); };
    return stack::run_on_spare(stack::Task(&run)) ? status : out_of_memory;
}

int run_on_all_threads(Kernel kernel, void** args, const Pieces* pieces) {
    if (!pieces) return run_on_team(kernel, args, nullptr);
    Dealer dealer{kernel, args, *pieces};
    void* argument = &dealer;
    return run_on_team(Dealer::work, &argument, &pieces->look);
}

}  // namespace jitfuse
