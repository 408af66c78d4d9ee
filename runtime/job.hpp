// One run of a kernel on the worker threads: which of its parts are claimed, and which are finished.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>

#include "cpu.hpp"
#include "os/os.hpp"
#include "workers.hpp"

namespace jitfuse::workers {

inline int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// Threads are numbered from 0, which is the caller, and each eight in a row are a crew.
constexpr int crew_size = 8, most_crews = most_threads / crew_size;

// The parts of one crew. All that passes between the caller and the crew is in this cache line, so no more than nine
// threads usually contend for a line. It outlives the run, so a worker may look at any time. The rest of it holds still
// for whoever has claimed a part, until that part is finished.
class alignas(64) CrewParts {
public:
    static constexpr int none = -1;

    // Part 0 is the caller's from the start.
    void open(Kernel kernel, void** args, Cut cut, int crew) {
        const int seats = std::min(cut.threads - crew * crew_size, crew_size);
        const uint64_t bits = (UINT64_MAX >> 8 * (crew_size - seats)) / 0xFF * ((1 << cut.parts_each) - 1);
        kernel_ = kernel;
        args_ = args;
        float_mode_ = cpu::FloatMode::current();
        first_thread_ = crew * crew_size;
        parts_each_ = cut.parts_each;
        failure_.store(0, std::memory_order_relaxed);
        threads_.store(cut.threads, std::memory_order_relaxed);
        unfinished_.store(seats * cut.parts_each - !crew, std::memory_order_relaxed);
        callers_cpu_.store(os::current_cpu(), std::memory_order_relaxed);
        if (crew) unclaimed_.store(bits, std::memory_order_release);
        else unclaimed_.store(bits - 1);
    }

    int threads() const { return threads_.load(std::memory_order_relaxed); }
    int crews() const { return (threads() + crew_size - 1) / crew_size; }

    // True at most once in a run.
    bool has_caller_on(int cpu) {
        return callers_cpu_.load(std::memory_order_relaxed) == cpu && callers_cpu_.exchange(-1, std::memory_order_relaxed) == cpu;
    }

    // Claims a part and gives its bit, or `none`. A thread takes its own parts in order, since it is likely to have their
    // data in its cache from the step before. Then it takes those that their owners would come to last. A thread that the
    // cut has no need of takes none, unless it `is_invited`.
    int claim(int thread, bool is_invited) {
        while (const uint64_t bits = unclaimed_.load()) {
            const uint64_t own = bits & uint64_t{0xFF} << thread % crew_size * 8;
            if (!own && !is_invited && thread >= threads()) break;
            const int bit = own ? __builtin_ctzll(own) : 63 - __builtin_clzll(bits);
            if (const uint64_t mask = uint64_t{1} << bit; unclaimed_.fetch_and(~mask) & mask) return bit;
        }
        return none;
    }

    int owner_of(int bit) const { return first_thread_ + bit / 8; }

    // Rounding and the treatment of denormals must not depend on which thread has claimed a part.
    void adopt_float_mode() const { float_mode_.adopt(); }

    int run(int bit) const { return run_on_this_thread(kernel_, args_, owner_of(bit) * parts_each_ + bit % 8, threads() * parts_each_); }

    void finish(int status) {
        if (status) failure_.store(status, std::memory_order_relaxed);
        if (unfinished_.fetch_sub(1) == caller_sleeps + 1) os::wake_all(unfinished_);
    }

    // Waits for the parts that workers have begun. It spins for as long as the caller has worked since `start`, and
    // then sleeps, which frees a core for a worker that has lost its own.
    int wait(int64_t start, const stack::Task* look) {
        for (int64_t deadline = 0, spins = 1; const int left = unfinished_.load() & ~caller_sleeps; ++spins) {
            cpu::relax();
            if (spins % 32) continue;
            if (look) (*look)();
            const int64_t time = now_ns();
            if (!deadline) deadline = time + std::clamp(time - start, least_patience_ns, most_patience_ns);
            if (time < deadline) continue;
            unfinished_.fetch_or(caller_sleeps);
            os::sleep_while_equal(unfinished_, left | caller_sleeps, look ? between_looks : std::chrono::milliseconds());
        }
        return failure_.load(std::memory_order_relaxed);
    }

private:
    static constexpr int caller_sleeps = 1 << 8;  // a flag in `unfinished_`
    static constexpr int64_t least_patience_ns = 30'000, most_patience_ns = 2'000'000;
    static constexpr std::chrono::milliseconds between_looks{1};

    Kernel kernel_ = nullptr;
    void** args_ = nullptr;
    std::atomic<uint64_t> unclaimed_{0};  // a byte for each thread, and in it a bit for each of its parts
    cpu::FloatMode float_mode_;
    int first_thread_ = 0, parts_each_ = 0;
    std::atomic<int> threads_{0}, unfinished_{0}, failure_{0}, callers_cpu_{-1};
};

class Job {
public:
    bool take() { return !is_taken_.load(std::memory_order_relaxed) && !is_taken_.exchange(true, std::memory_order_acquire); }
    bool is_taken() const { return is_taken_.load(std::memory_order_relaxed); }
    void give_back() { is_taken_.store(false, std::memory_order_release); }

    CrewParts& of_crew(int crew) { return crews_[crew]; }

private:
    std::array<CrewParts, most_crews> crews_;
    alignas(64) std::atomic<bool> is_taken_{false};
};

}  // namespace jitfuse::workers
