// One run of a plan: its memory, its hold on the GIL, and its kernels. Each other kind of step has a file beside this.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "../memory/pool.hpp"
#include "../rehearsal.hpp"
#include "generators.hpp"
#include "plan.hpp"
#include "time_slice.hpp"

namespace jitfuse {

// What a nest's last argument points to. `run` does one of the nest's steps, counted from 1, or for 0 looks for
// signals. It gives 0 if the nest is to go on, and otherwise the nest returns at once.
struct Callback {
    int (*run)(Callback*, int64_t step);
};

// All that belongs to one run of a plan.
class Plan::Call {
public:
    // Out of line, it makes a tiny call a fifth slower.
    [[gnu::always_inline]]
    Call(const Plan& plan, Slots& slots, const std::vector<uint32_t>& inputs, const Exits& exits, Outcome& outcome)
        : plan_(plan), slots_(slots), exits_(exits), outcome_(outcome), guard_slots_(slots.size()),
          buffers_(plan.buffer_count_), numbers_(inputs.size()), args_(plan.most_args_) {
        const auto size_at = [&](size_t input) { return as_int64(slots[inputs[input]]); };
        for (uint32_t slot : inputs) bind_input(slots[slot]);
        for (const Layout& layout : plan.results_) {
            bind_new(layout.late.empty() ? pool::new_array(layout) : pool::new_array(layout.resolved(size_at)));
        }
        for (const py::object& constant : plan.constants_) bind_array(constant.ptr());
        bind_arena();
        if (plan.device_) bind_device();
        if (exits.polls_at_once) poll_slice_.end_now();
        outcome.has_started = true;
    }

    size_t position() const { return next_; }

    // Most steps are kernels, which are spared the large frame that the other kinds need.
    [[gnu::always_inline]] void step() {
        const Step& next = plan_.steps_[next_++];
        if (const auto* kernel = std::get_if<KernelStep>(&next)) return (*this)(*kernel);
        std::visit(*this, next);
    }

    void wait_for_device() {
        if (device_) device_->wait();
    }

    // Ends the call, whether or not all its steps have run.
    void finish(bool has_failed) {
        if (!device_) return enter_python();
        const std::unique_ptr<DeviceCall> device = std::move(device_);
        device->step = plan_.steps_.size();
        device->finish(!has_failed && !has_ended());
        enter_python();
        device->keep_results();
    }

    // Python may only run, and the call may only end, after this. It is not in a destructor: at exit, taking the GIL
    // ends a daemon thread by unwinding it, which there would abort the process.
    void enter_python() {
        take_gil();
        if (locks_) locks_->let_go();
        if (has_paced_) plan_.pace_ = pace_;
    }

    void operator()(const KernelStep& step) {
        if (step.pieces) return run_nest(step, nullptr);
        if (plan_.releases_gil_) release_gil();
        for (size_t i = 0; i < step.args.size(); ++i) args_[i] = address(step.args[i]);
        const bool is_shared = step.threaded && !(open_loops_ && works_alone());
        raise_if(is_shared ? run_in_tasks(step.kernel, args_.data(), step.tasks) : run_on_this_thread(step.kernel, args_.data()));
    }

    void operator()(const MarkStep&) { ++outcome_.marks; }

    // device_steps.cpp
    void operator()(const HandOverStep&);
    void operator()(const UsesStep& step);
    void operator()(const DeviceStep& step);
    void operator()(const ExposureStep& step);

    // host_steps.cpp
    void operator()(const HostStep& step);
    void operator()(const CutStep& step);

    // nests.cpp
    void operator()(const NestStep& nest);

    // polls.cpp
    void operator()(const ExitStep& step);

    // run.cpp
    void operator()(const CheckStep& step);
    void operator()(const RepeatStep& repeat);
    void operator()(const BranchStep& branch);
    void operator()(const SwappableStep& step);
    void operator()(const HomecomingStep& step);

private:
    struct Buffer {
        char* data;
        PyObject* owner;  // null for a number
        uint32_t origin;  // its own number, or for one that trades places that of the buffer in which it lies now
    };
    struct alignas(16) Number {
        char bytes[16];
    };

    // A kernel that is running, and that lets the runtime do something now and then.
    struct Running : Callback {
        Call& call;
        const NestStep* nest;  // null for a plain kernel in pieces
        size_t first;          // of the nest's steps
        bool is_threaded;
        std::thread::id caller = std::this_thread::get_id();
        std::atomic<bool> is_stopped{false};
        std::exception_ptr error = nullptr;
    };

    // device_steps.cpp
    [[gnu::noinline]] void bind_device();

    // host_steps.cpp
    static py::object item(const Layout& layout, char* data);
    py::object window(const HostStep& step, const std::pair<Place, Layout>& window, bool writeable);
    void receive(const HostStep& step, const std::pair<Place, Layout>& result, PyObject* value);
    void call_python(const HostStep& step);

    // nests.cpp
    [[gnu::noinline]] void run_nest(const KernelStep& step, const NestStep* nest);
    void resume(const NestStep* nest);
    void hold_locks(const std::vector<Place>& places);
    static int call_back(Callback* callback, int64_t step);
    void serve(const Running& running, int64_t number);

    // polls.cpp
    void pause();
    void look_for_signals();

    // run.cpp
    bool run_turn(const Region& region);
    bool holds(Place place);

    void end() { next_ = SIZE_MAX; }
    bool has_ended() const { return next_ == SIZE_MAX; }

    void take_gil() {
        if (!released_) return;
        PyEval_RestoreThread(released_);
        released_ = nullptr;
        slots_.holds_gil = true;
    }

    void release_gil() {
        if (released_) return;
        slots_.holds_gil = false;
        released_ = PyEval_SaveThread();
    }

    // Is asked before each step of a loop that threads could share.
    bool works_alone() {
        if (rehearsal::is_on()) return false;
        const int64_t now = pace_.is_timing() ? std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1) : 0;
        if (last_shared_step_ || !now) pace_.note(now - last_shared_step_);
        last_shared_step_ = now;
        has_paced_ = true;
        return pace_.works_alone();
    }

    void raise_if(int failure) {
        if (!failure) return;
        take_gil();
        if (failure == out_of_memory) throw std::bad_alloc();
        throw std::runtime_error("oneDNN failed to run a step");
    }

    bool holds_locks() const { return locks_ && !locks_->is_empty(); }

    // Runs one of an exit's scripts, on slots of its own.
    template <typename Run>
    std::invoke_result_t<Run, Slots&> with_values(const ExitStep& step, const Exit& exit, const Run& run) {
        Slots slots(guard_slots_ + step.values.size() + exit.capacity(), slots_.lender);
        for (size_t slot = 0; slot < guard_slots_; ++slot) slots.borrow(slots_[slot]);
        for (const auto& [place, layout] : step.values) slots.steal(resolved(layout, step.sizes).array(address(place)).release().ptr());
        return slots_.while_python_runs([&] { return slots.while_python_runs([&] { return run(slots); }); });
    }

    void bind(char* data, PyObject* owner) {
        buffers_[bound_] = {data, owner, static_cast<uint32_t>(bound_)};
        ++bound_;
    }

    void bind_array(PyObject* array) { bind(PyArray_BYTES(as_array(array)), array); }

    void bind_new(py::object array) {
        bind_array(array.ptr());
        slots_.steal(array.release().ptr());
    }

    void bind_input(PyObject* input) {
        if (PyArray_CheckExact(input)) return bind_array(input);
        char* number = numbers_[bound_].bytes;
        if (PyFloat_Check(input)) {
            new (number) double(PyFloat_AS_DOUBLE(input));
        } else if (PyLong_Check(input)) {
            new (number) int64_t(as_int64(input));
        } else if (!PyArray_IsScalar(input, Generic)) {
            new (number) PyObject*(input);
        } else {
            py::object array = own(PyArray_FromScalar(input, nullptr));
            const size_t bytes = PyArray_ITEMSIZE(as_array(array.ptr()));
            if (bytes > sizeof(Number)) throw std::length_error("a scalar is too wide for a plan");
            std::copy_n(PyArray_BYTES(as_array(array.ptr())), bytes, number);
        }
        bind(number, nullptr);
    }

    // The arena takes one slot. Python may keep a view of it after a host step, so then it is an array.
    void bind_arena() {
        if (plan_.has_host_steps_) {
            const size_t bytes = std::max(plan_.arena_bytes_, pool::smallest_block);
            const py::object byte = own(reinterpret_cast<PyObject*>(PyArray_DescrFromType(NPY_UINT8)));
            return bind_new(pool::new_array(Layout(py::make_tuple(byte, py::make_tuple(bytes), py::make_tuple(1)))));
        }
        slots_.borrow(Py_None);
        if (plan_.arena_bytes_ > sizeof small_arena_) {
            arena_.reset(pool::take(plan_.arena_bytes_));
            if (!arena_) throw std::bad_alloc();
        }
        bind(arena_ ? static_cast<char*>(arena_.get()) : small_arena_, nullptr);
    }

    Spot spot(Place place) { return {buffers_[place.first].origin, address(place)}; }

    // A nest gets all its memory on the host before it starts, and the steps inside it say nothing of what they use.
    bool tracks_sides() const { return device_ && !open_nests_; }

    char* address(Place place) { return buffers_[place.first].data + place.second; }
    int64_t& integer(Place place) { return *reinterpret_cast<int64_t*>(address(place)); }

    Layout resolved(const Layout& layout, const std::vector<Place>& sizes) {
        return layout.resolved([&](size_t k) { return integer(sizes[k]); });
    }

    const Plan& plan_;
    Slots& slots_;
    const Exits& exits_;
    Outcome& outcome_;
    const size_t guard_slots_;
    Scratch<Buffer, 64> buffers_;
    Scratch<Number, 32> numbers_;
    Scratch<void*, 64> args_;
    size_t bound_ = 0, next_ = 0;
    Pace pace_ = plan_.pace_;
    int open_loops_ = 0, open_nests_ = 0;
    int64_t last_shared_step_ = 0;  // when it began, if it was timed
    bool has_paced_ = false;
    TimeSlice look_slice_, poll_slice_;
    static constexpr int most_deferred_looks = 10;
    int deferred_looks_ = 0;  // since the last poll
    std::unique_ptr<GeneratorLocks> locks_;
    pool::Block arena_;
    std::unique_ptr<DeviceCall> device_;
    PyThreadState* released_ = nullptr;
    alignas(64) char small_arena_[8192];
};

}  // namespace jitfuse
