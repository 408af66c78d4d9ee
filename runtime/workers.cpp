#include "workers.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <mutex>
#include <thread>

#include "job.hpp"
#include "openmp.hpp"

namespace jitfuse::workers {

namespace {

using os::sleep_while_equal, os::wake_all;
using std::chrono::milliseconds;

constexpr size_t stack_bytes = size_t{4} << 20;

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

// Wakes the workers of one crew.
class alignas(64) Bell {
public:
    void ring() {
        for (int state = state_.load(); state & has_sleepers;) {
            if (state_.compare_exchange_weak(state, (state + 1) & INT_MAX / 2)) return wake_all(state_);
        }
    }

    // No ring is missed that comes after `is_needed` has begun.
    template <typename Test>
    void sleep_unless(const Test& is_needed) {
        const int state = state_.fetch_or(has_sleepers) | has_sleepers;
        if (!is_needed()) sleep_while_equal(state_, state);
    }

private:
    static constexpr int has_sleepers = 1;  // the lowest bit; the others count the rings
    std::atomic<int> state_{0};
};

thread_local int jobs_of_this_thread = 0;  // more than one if a signal's handler makes a call

class Team {
public:
    int run(Kernel kernel, void** args, int size, Cut cut, const stack::Task* look) {
        Job* const job = take_job();
        if (!job) return run_alone(kernel, args);
        ++jobs_of_this_thread;
        if (size_.load(std::memory_order_relaxed) != size) resize(size);
        const int crews = (cut.threads + crew_size - 1) / crew_size;
        for (int crew = crews - 1; crew >= 0; --crew) job->of_crew(crew).open(kernel, args, cut, crew);  // each before it is woken
        bells_[0].ring();
        const int64_t start = now_ns();
        int failure = job->of_crew(0).run(0);
        for (int crew = 0; crew < crews; ++crew) {
            while (run_a_part(job->of_crew(crew), 0, true)) continue;
        }
        for (int crew = 0; crew < crews; ++crew) {
            if (const int status = job->of_crew(crew).wait(start, look); !failure) failure = status;
        }
        --jobs_of_this_thread;
        job->give_back();
        return failure;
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
        for (Bell& bell : bells_) bell.ring();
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
                bells_[number / crew_size].sleep_unless([&] { return size_.load() != size || help(number); });
            }
            idling.restart();
        }
    }

    // Runs one of its crew's parts of any job, or gives false. The job of the first caller keeps the same workers from
    // step to step, and those of the others take any. Looking at other crews' parts costs them time, so only a worker
    // whose own part was long does that.
    bool help(int number) {
        const int own_crew = number / crew_size;
        for (int i = 0, used = jobs_used_.load(); i < used; ++i) {
            CrewParts& parts = jobs_[i].of_crew(own_crew);
            // While no core is idle, Linux is content to leave a worker on the core of its caller, where it is of no use.
            if (const int own = os::current_cpu(); !i && own >= 0 && parts.has_caller_on(own)) os::leave_cpu(own);
            const int crews = parts.crews();
            const int64_t start = crews > 1 ? now_ns() : 0;
            if (!run_a_part(parts, number, i > 0)) continue;
            if (crews == 1 || now_ns() - start < long_part_ns) return true;
            for (int step = 0; step < crews; ++step) {
                while (run_a_part(jobs_[i].of_crew((own_crew + step) % crews), number, true)) continue;
            }
            return true;
        }
        return false;
    }

    // Whoever begins the parts of thread n first wakes crew n, so that no thread has more than eight others to wake.
    bool run_a_part(CrewParts& parts, int number, bool is_invited) {
        const int bit = parts.claim(number, is_invited);
        if (bit == CrewParts::none) return false;
        if (const int owner = parts.owner_of(bit); owner && owner < parts.crews()) bells_[owner].ring();
        if (number) parts.adopt_float_mode();
        parts.finish(parts.run(bit));
        return true;
    }

    static constexpr int most_jobs = 16;  // further callers work alone
    static constexpr int64_t long_part_ns = 20'000;
    static constexpr milliseconds while_crowded{4};  // between two counts of the callers

    std::array<Job, most_jobs> jobs_;
    std::array<Bell, most_crews> bells_;
    alignas(64) std::atomic<int> size_{1}, jobs_used_{0};  // a size of 0 ends the workers
    std::atomic<int> lone_callers_{0};
    alignas(64) std::mutex mutex_;  // guards the rest
    std::array<Worker, most_threads - 1> workers_;
    int worker_count_ = 0;
    std::array<bool, most_jobs> held_for_fork_{};
};

// Never destroyed, as its threads may be running at exit. A forked child leaves its parent's behind.
Team* team = new Team;

}  // namespace

int run(Kernel kernel, void** args, int size, Cut cut, const stack::Task* look) { return team->run(kernel, args, size, cut, look); }

void make_fork_safe() {
    os::at_fork([] { team->before_fork(); }, [] { team->after_fork_in_parent(); }, [] { team = new Team; });
}

}  // namespace jitfuse::workers
