#include "workers.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <mutex>
#include <thread>

#include "cpu.hpp"
#include "openmp.hpp"
#include "os/os.hpp"

namespace jitfuse::workers {

namespace {

using os::sleep_while_equal, os::wake_all;
using std::chrono::milliseconds;

constexpr size_t stack_bytes = size_t{4} << 20;

int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// How a worker waits for work. It spins, then offers its core to other threads between looks, and then sleeps. A thread
// that accepts the core keeps it for milliseconds, as those of OpenBLAS do, whereas a sleeper that is woken gets it
// back at once. So a worker that has had to share its core goes from spinning straight to sleep for a while.
class Idling {
public:
    void restart() { since_ = 0; }

    // Waits for a moment. False if it is time to sleep.
    bool stays_awake() {
        const int64_t time = now_ns();
        if (!since_) since_ = time;
        if (time - since_ < spinning_ns) return cpu::relax(), true;
        if (time - since_ >= yielding_ns || time < shared_until_) return false;
        std::this_thread::yield();
        if (const int64_t back = now_ns(); back - time > absence_ns) {
            sharing_ns_ = time - shared_until_ < sharing_ns_ ? std::min(2 * sharing_ns_, longest_sharing_ns) : shortest_sharing_ns;
            shared_until_ = back + sharing_ns_;
        }
        return true;
    }

private:
    static constexpr int64_t spinning_ns = 5'000, yielding_ns = 8'000'000, absence_ns = 200'000;
    static constexpr int64_t shortest_sharing_ns = 8'000'000, longest_sharing_ns = 256'000'000;
    int64_t since_ = 0, shared_until_ = 0, sharing_ns_ = shortest_sharing_ns;
};

// One run of a kernel. It outlives the run, so a worker may look at any time. The rest of it holds still for whoever
// has claimed a part, until that part is finished.
class alignas(64) Job {
public:
    bool take() { return !is_taken_.load(std::memory_order_relaxed) && !is_taken_.exchange(true, std::memory_order_acquire); }
    bool is_taken() const { return is_taken_.load(std::memory_order_relaxed); }
    void give_back() { is_taken_.store(false, std::memory_order_release); }

    // Part 0 is the caller's from the start.
    void open(Kernel kernel, void** args, int parts) {
        kernel_ = kernel;
        args_ = args;
        float_mode_ = cpu::FloatMode::current();
        failure_.store(0, std::memory_order_relaxed);
        callers_cpu_.store(os::current_cpu(), std::memory_order_relaxed);
        parts_.store(parts, std::memory_order_relaxed);
        unfinished_.store(parts - 1, std::memory_order_relaxed);
        for (int first = 0; first < parts; first += 64) {
            const uint64_t all = parts - first < 64 ? (uint64_t{1} << (parts - first)) - 1 : UINT64_MAX;
            unclaimed_[first / 64].store(first ? all : all - 1);
        }
    }

    // True at most once in a run.
    bool has_caller_on(int cpu) {
        return callers_cpu_.load(std::memory_order_relaxed) == cpu && callers_cpu_.exchange(-1, std::memory_order_relaxed) == cpu;
    }

    // Gives a part that nobody has claimed, or 0. A thread prefers the part of its own number, whose data it is likely
    // to have in its cache from the step before.
    int unclaimed_part(int own) const {
        if (unclaimed_[own / 64].load() >> own % 64 & 1) return own;
        for (int first = 0; first < parts_.load(std::memory_order_relaxed); first += 64) {
            if (const uint64_t bits = unclaimed_[first / 64].load()) return first + 63 - __builtin_clzll(bits);
        }
        return 0;
    }

    bool claim(int part) {
        const uint64_t bit = uint64_t{1} << part % 64;
        return unclaimed_[part / 64].fetch_and(~bit) & bit;
    }

    // Rounding and the treatment of denormals must not depend on which thread has claimed a part.
    void adopt_float_mode() const { float_mode_.adopt(); }

    void finish(int status) {
        if (status) failure_.store(status, std::memory_order_relaxed);
        if (unfinished_.fetch_sub(1) == caller_sleeps + 1) wake_all(unfinished_);
    }

    int run(int part) const { return run_on_this_thread(kernel_, args_, part, parts_.load(std::memory_order_relaxed)); }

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
            sleep_while_equal(unfinished_, left | caller_sleeps, look ? between_looks : milliseconds());
        }
        return failure_.load(std::memory_order_relaxed);
    }

private:
    static constexpr int caller_sleeps = 2 * most_parts;  // a flag in `unfinished_`
    static constexpr int64_t least_patience_ns = 30'000, most_patience_ns = 2'000'000;
    static constexpr milliseconds between_looks{1};

    // With up to 64 parts, all that passes between the threads is in one cache line.
    Kernel kernel_ = nullptr;
    void** args_ = nullptr;
    cpu::FloatMode float_mode_;
    std::atomic<int> parts_{0}, unfinished_{0}, failure_{0}, callers_cpu_{-1};
    std::array<std::atomic<uint64_t>, most_parts / 64> unclaimed_{};
    alignas(64) std::atomic<bool> is_taken_{false};
};

thread_local int jobs_of_this_thread = 0;  // more than one if a signal's handler makes a call

class Team {
public:
    int run(Kernel kernel, void** args, int parts, const stack::Task* look) {
        Job* const job = take_job();
        if (!job) return run_alone(kernel, args);
        ++jobs_of_this_thread;
        if (size_.load(std::memory_order_relaxed) != parts) resize(parts);
        job->open(kernel, args, parts);
        wake_sleepers();
        const int64_t start = now_ns();
        const int own_failure = job->run(0);
        while (const int part = job->unclaimed_part(0)) {
            if (job->claim(part)) job->finish(job->run(part));
        }
        const int failure = job->wait(start, look);
        --jobs_of_this_thread;
        job->give_back();
        return own_failure ? own_failure : failure;
    }

    // Ends the workers, of which Python would warn at a fork. It does not wait for the job of another thread, which
    // the child will not have. It does for one of its own, which the child may return to.
    void before_fork() {
        mutex_.lock();
        bool is_idle = true;
        for (int i = 0; i < most_jobs; ++i) is_idle &= held_for_fork_[i] = jobs_[i].take();
        if (!is_idle && !jobs_of_this_thread) return;
        set_size(0);
        while (worker_count_) workers_[--worker_count_].thread.join();
    }

    void after_fork_in_parent() {
        for (int i = 0; i < most_jobs; ++i) {
            if (held_for_fork_[i]) jobs_[i].give_back();
        }
        mutex_.unlock();
    }

private:
    struct Worker {
        Team* team;
        int number;  // from 1
        os::Thread thread;
    };

    Job* take_job() {
        for (int i = 0; i < most_jobs; ++i) {
            if (!jobs_[i].take()) continue;
            for (int used = jobs_used_.load(); used <= i && !jobs_used_.compare_exchange_weak(used, i + 1);) continue;
            return &jobs_[i];
        }
        return nullptr;
    }

    int run_alone(Kernel kernel, void** args) {
        ++lone_callers_;
        const int failure = run_on_this_thread(kernel, args);
        --lone_callers_;
        return failure;
    }

    // Whether a worker would be a thread too many, since each caller has a core too.
    bool is_crowded_out(int number, int size) const {
        const int used = jobs_used_.load(std::memory_order_relaxed);
        if (used < 2) return false;
        const auto callers = std::count_if(jobs_.begin(), jobs_.begin() + used, [](const Job& job) { return job.is_taken(); });
        return number + callers + lone_callers_.load(std::memory_order_relaxed) > size;
    }

    void set_size(int size) {
        size_ = size;
        wake_all(size_);
        wake_sleepers();
    }

    void wake_sleepers() {
        if (!(bell_.load() & has_sleepers)) return;
        for (int bell = bell_.load(); bell & has_sleepers;) {
            if (bell_.compare_exchange_weak(bell, (bell + 1) & INT_MAX / 2)) return wake_all(bell_);
        }
    }

    // If the system refuses a thread, the others do its parts.
    void resize(int size) {
        const std::unique_lock lock(mutex_, std::try_to_lock);
        if (!lock) return;
        set_size(size);
        while (worker_count_ + 1 < size && start_worker(worker_count_ + 1)) ++worker_count_;
    }

    bool start_worker(int number) {
        const auto start = [](void* it) {
            const Worker& worker = *static_cast<Worker*>(it);
            os::confine_this_thread(openmp::bound_cpus());  // libgomp may have pinned the main thread to the first place
            worker.team->serve(worker.number);
        };
        Worker& worker = workers_[number - 1] = {this, number, {}};
        return worker.thread.start_in_background(start, &worker, stack_bytes, "jitfuse");
    }

    void serve(int number) {
        Idling idling;
        while (const int size = size_.load()) {
            if (number >= size) {
                sleep_while_equal(size_, size);
            } else if (is_crowded_out(number, size)) {
                sleep_while_equal(size_, size, while_crowded);
            } else if (!help(number)) {
                if (idling.stays_awake()) continue;
                const int bell = bell_.fetch_or(has_sleepers) | has_sleepers;
                if (size_.load() == size && !help(number)) sleep_while_equal(bell_, bell);
            }
            idling.restart();
        }
    }

    // Runs one part of any job. False if there was none.
    bool help(int number) {
        for (int i = 0, used = jobs_used_.load(); i < used; ++i) {
            Job& job = jobs_[i];
            // While no core is idle, Linux is content to leave a worker on the core of its caller, where it is of no use.
            if (const int own = os::current_cpu(); !i && own >= 0 && job.has_caller_on(own)) os::leave_cpu(own);
            while (const int part = job.unclaimed_part(number)) {
                if (!job.claim(part)) continue;
                job.adopt_float_mode();
                job.finish(job.run(part));
                return true;
            }
        }
        return false;
    }

    static constexpr int most_jobs = 16;    // further callers work alone
    static constexpr int has_sleepers = 1;  // the lowest bit of `bell_`; the others count its rings
    static constexpr milliseconds while_crowded{4};  // between two counts of the callers

    std::array<Job, most_jobs> jobs_;
    alignas(64) std::atomic<int> size_{1}, jobs_used_{0}, bell_{0};  // a size of 0 ends the workers
    std::atomic<int> lone_callers_{0};
    alignas(64) std::mutex mutex_;                                   // guards the rest
    std::array<Worker, most_parts - 1> workers_;
    int worker_count_ = 0;
    std::array<bool, most_jobs> held_for_fork_{};
};

// Never destroyed, as its threads may be running at exit. A forked child leaves its parent's behind.
Team* team = new Team;

}  // namespace

int run(Kernel kernel, void** args, int parts, const stack::Task* look) { return team->run(kernel, args, parts, look); }

void make_fork_safe() {
    os::at_fork([] { team->before_fork(); }, [] { team->after_fork_in_parent(); }, [] { team = new Team; });
}

}  // namespace jitfuse::workers
