#include "step.hpp"

#include "../stack.hpp"
#include "../team.hpp"
#include "../threads.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace jitfuse {

namespace {

// On x86, the instructions for max and min set the invalid flag on any NaN. Reads and clears this thread's.
bool take_invalid_flag() {
#ifdef __x86_64__
    const unsigned status = _mm_getcsr();
    if (!(status & _MM_EXCEPT_INVALID)) return false;
    _mm_setcsr(status & ~_MM_EXCEPT_INVALID);
#endif
    return true;
}

bool take_invalid_flags(int threads) {
    if (threads == 1) return take_invalid_flag();
    std::atomic<bool> found{false};
#pragma omp parallel num_threads(threads)
    if (take_invalid_flag()) found = true;
    return found;
}

}  // namespace

#ifdef __x86_64__
const bool Step::sees_nan = true;
#else
const bool Step::sees_nan = false;
#endif

Step::Step(std::shared_ptr<Primitive> fast, std::shared_ptr<Primitive> bare, bool loses_nan,
           std::optional<Epilogue> epilogue, std::optional<Border> border)
    : fast_(std::move(fast)), bare_(std::move(bare)), loses_nan_(loses_nan), epilogue_(std::move(epilogue)),
      border_(std::move(border)) {
    if (!fast_ || ((loses_nan_ || border_) && !(bare_ && epilogue_))) throw std::invalid_argument("no exact route");
}

// Clearing the other threads' flags first costs a barrier, so that starts only once one has been found set.
bool Step::run_fast(void* const* data) const {
    const int threads = fast_->threads();
    const bool clears_all = threads == 1 || has_seen_flag_.load(std::memory_order_relaxed);
    if (loses_nan_) take_invalid_flags(clears_all ? threads : 1);
    fast_->run(data);
    if (!(loses_nan_ && take_invalid_flags(threads))) return true;
    has_seen_flag_ = true;
    return !clears_all && run_fast(data);
}

void Step::run(void* const* data) const {
    const ExactTeam team(fast_->threads());
    const float* taps = border_ ? static_cast<const float*>(data[fast_->argument_count()]) : nullptr;
    const bool border_matters = border_ && border_->matters(taps);
    if (!border_matters && run_fast(data)) return;
    ++reruns;
    bare_->run(data);
    float* result = static_cast<float*>(data[1]);
    if (border_matters) border_->apply(result, taps);
    epilogue_->apply(result, data + bare_->argument_count());
}

// A plan is made for the team that its caller gets, but not every plan has a guard on that. A new thread is in no
// region, so it can start the team that this one cannot.
int Step::kernel(void** args, int64_t, int64_t) noexcept {
    const Step& step = **static_cast<const Step* const*>(args[0]);
    const auto gets_team = [&] { return step.fast_->threads() <= largest_team(); };
    if (gets_team()) return step.status_of_run(args + 1);
    int status = library_error;
    auto run = [&] {
        if (!omp_get_max_active_levels()) omp_set_max_active_levels(1);
        if (gets_team()) status = step.status_of_run(args + 1);
    };
    return stack::run_on_new_thread(stack::Task(&run)) ? status : out_of_memory;
}

int Step::status_of_run(void* const* data) const noexcept {
    try {
        run(data);
        return 0;
    } catch (const std::bad_alloc&) {
        return out_of_memory;
    } catch (const dnnl::error& error) {
        return error.status == dnnl_out_of_memory ? out_of_memory : library_error;
    } catch (...) {
        return library_error;
    }
}

}  // namespace jitfuse
