// Kernels that call back into the runtime while they run: nests of loops, and long kernels in pieces.
#include "call.hpp"

namespace jitfuse {

void Plan::Call::run_nest(const KernelStep& step, const NestStep* nest) {
    Running running{{&call_back}, *this, nest, next_, step.pieces > 0};
    if (running.is_threaded && holds_locks()) enter_python();
    resume(nest);
    Scratch<void*, 64> args(step.args.size() + 1);
    for (size_t i = 0; i < step.args.size(); ++i) args[i] = address(step.args[i]);
    args[step.args.size()] = static_cast<Callback*>(&running);
    auto look = [&] { call_back(&running, 0); };
    const Pieces pieces{step.pieces, running.is_stopped, stack::Task(&look)};
    const int failure = running.is_threaded ? run_in_pieces(step.kernel, args.data(), pieces)
                                            : run_on_this_thread(step.kernel, args.data());
    if (!running.error) return raise_if(failure);
    take_gil();
    std::rethrow_exception(running.error);
}

void Plan::Call::operator()(const NestStep& nest) {
    ++open_loops_, ++open_nests_;
    run_nest(nest.kernel, &nest);
    --open_loops_, --open_nests_;
    if (!has_ended()) next_ = nest.end;
}

// Takes and gives up what a nest runs with and without.
void Plan::Call::resume(const NestStep* nest) {
    if (nest && !nest->generators.empty()) hold_locks(nest->generators);
    if (plan_.releases_gil_) release_gil();
}

void Plan::Call::hold_locks(const std::vector<Place>& places) {
    const auto generator = [&](Place place) { return *reinterpret_cast<PyObject**>(address(place)); };
    if (!locks_) locks_ = std::make_unique<GeneratorLocks>();
    if (std::all_of(places.begin(), places.end(), [&](Place place) { return locks_->holds(generator(place)); })) return;
    std::vector<PyObject*> generators(places.size());
    std::transform(places.begin(), places.end(), generators.begin(), generator);
    take_gil();
    slots_.while_python_runs([&] { return locks_->take(std::move(generators)), true; });
}

// No exception may pass through generated code, or from one stack to another.
int Plan::Call::call_back(Callback* callback, int64_t step) {
    Running& running = *static_cast<Running*>(callback);
    if (running.is_stopped || (running.is_threaded && std::this_thread::get_id() != running.caller)) return running.is_stopped;
    auto task = [&] {
        try {
            running.call.serve(running, step);
            if (running.call.has_ended()) running.is_stopped = true;
        } catch (const std::exception&) {
            running.error = std::current_exception();
            running.is_stopped = true;
        }
    };
    stack::run_on_own(stack::Task(&task));
    return running.is_stopped;
}

void Plan::Call::serve(const Running& running, int64_t number) {
    if (number) {
        const std::vector<size_t>& ends = running.nest->ends;
        for (next_ = number == 1 ? running.first : ends[number - 2]; next_ < ends[number - 1];) step();
    } else if (!running.is_threaded || (look_slice_.is_up() && os::is_main_thread())) {
        look_for_signals();  // only the main thread hears them, and no other may be unwound while workers use its stack
    }
    if (!has_ended()) resume(running.nest);
}

}  // namespace jitfuse
