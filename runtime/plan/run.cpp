// Running a plan.
#include <algorithm>
#include <chrono>
#include <thread>

#include "../memory/frozen.hpp"
#include "../memory/pool.hpp"
#include "../os/os.hpp"
#include "generators.hpp"
#include "plan.hpp"

namespace jitfuse {

// Says when Python is next due to run. Taking the GIL may mean a wait of some milliseconds, so that is done only now
// and then. The clock is a coarse one, which is cheap enough to read in every turn.
class TimeSlice {
public:
    bool is_up() {
        const int64_t time = now();
        if (!end_) end_ = time + shortest;
        return time >= end_;
    }

    void end_now() { end_ = 1; }

    // Begins another, so that what was done since `start` takes a small share of the time.
    void renew(int64_t start) {
        const int64_t time = now();
        end_ = time + std::clamp(20 * (time - start), shortest, longest);
    }

    static int64_t now() { return os::coarse_now_ns(); }

private:
    static constexpr int64_t shortest = 100'000'000, longest = 2'000'000'000;
    int64_t end_ = 0;
};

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
        raise_if(is_shared ? run_on_all_threads(step.kernel, args_.data()) : run_on_this_thread(step.kernel, args_.data()));
    }

    void operator()(const CheckStep& step) {
        const char* item = address(step.first);
        for (int64_t left = step.count; left; --left, item += step.step) {
            const int64_t value = step.is_wide ? load<int64_t>(item) : load<int32_t>(item);
            if (step.low <= value && value <= step.high) continue;
            if ((outcome_.has_missed = step.error.is_none())) return end();
            take_gil();
            py::list sizes;
            for (Place size : step.sizes) sizes.append(integer(size));
            PyErr_SetObject(step.error.ptr(), step.message.attr("format")(value, *sizes).ptr());
            throw py::error_already_set();
        }
    }

    void operator()(const MarkStep&) { ++outcome_.marks; }

    void operator()(const HandOverStep&) {
        take_gil();
        device_->step = next_ - 1;
        device_->hand_over();
    }

    void operator()(const UsesStep& step) {
        release_gil();
        device_->step = next_ - 1;
        for (const auto& [place, most, use, late] : step.uses) {
            const size_t bytes = late ? std::min<size_t>(most, integer(*late)) : most;
            device_->use(spot(place), bytes, static_cast<Use>(use), step.on_device);
        }
    }

    void operator()(const DeviceStep& step) {
        Scratch<Spot, 64> operands(step.args.size());
        std::transform(step.args.begin(), step.args.end(), operands.data(), [&](Place place) { return spot(place); });
        device_->step = next_ - 1;
        device_->run(step.step, operands.data());
    }

    void operator()(const ExposureStep& step) { integer(step.address) = device_->expose(spot(step.memory)); }

    // A signal's handler may run inside the step. If signals are to wait for a poll, the step is then done again.
    void operator()(const HostStep& step) {
        try {
            return call_python(step);
        } catch (const py::error_already_set& error) {
            if (!exits_.defers_signals || outcome_.cause) throw;
            call_python(step);  // which raises again if the error was its own
            hold(error, outcome_.cause);
        }
    }

    void call_python(const HostStep& step) {
        enter_python();
        py::tuple operands(step.operands.size() + (step.fills ? step.results.size() : 0));
        for (size_t i = 0; i < operands.size(); ++i) {
            const bool is_result = i >= step.operands.size();
            operands[i] = window(step, is_result ? step.results[i - step.operands.size()] : step.operands[i], is_result);
        }
        // A raw pointer, as the call may give up the GIL and be unwound without it.
        PyObject* const arguments = operands.release().ptr();
        slots_.holds_gil = false;
        PyObject* const returned = PyObject_CallObject(step.call.ptr(), arguments);
        slots_.holds_gil = true;
        Py_DECREF(arguments);
        const py::object results = own(returned);
        for (size_t i = 0; i < step.results.size() && !step.fills; ++i) {
            receive(step, step.results[i], PyTuple_Check(returned) ? checked(PyTuple_GetItem(returned, i)) : returned);
        }
    }

    void operator()(const ExitStep& step) {
        if (!*address(step.condition)) return;
        const Exit* const exit = step.number < exits_.by_number.size() ? &exits_.by_number[step.number] : nullptr;
        if (step.is_poll) {
            if (!exit) return look_for_signals();
            if (!outcome_.cause && !poll_slice_.is_up()) return;
            const int64_t start = TimeSlice::now();
            if (device_) (*this)(step.uses);
            pause();
            if (with_values(step, *exit, [&](Slots& slots) { return exit->poll(slots, outcome_.cause); })) {
                poll_slice_.renew(start);
                look_slice_ = poll_slice_;
                deferred_looks_ = 0;
                return;
            }
        }
        if (device_) {
            (*this)(step.uses);
            (*this)(HandOverStep{});
        }
        enter_python();
        outcome_.has_left = true;
        if (exit) outcome_.continuation = with_values(step, *exit, [&](Slots& slots) { return exit->take(slots, outcome_.cause); });
        end();
    }

    // A result that fills most of its memory keeps it.
    void operator()(const CutStep& step) {
        take_gil();
        const Layout layout = resolved(step.layout, step.sizes);
        const size_t slot = guard_slots_ + step.result;
        PyArrayObject* const roomy = as_array(slots_[slot]);
        if (device_) {
            device_->step = next_ - 1;
            device_->use(spot({plan_.input_count_ + step.result, 0}), layout.bytes(), Use::update, false);
        }
        if (layout.bytes() >= pool::smallest_block && 2 * layout.bytes() >= static_cast<size_t>(PyArray_NBYTES(roomy))) {
            std::copy(layout.shape.begin(), layout.shape.end(), PyArray_DIMS(roomy));
            std::copy(layout.strides.begin(), layout.strides.end(), PyArray_STRIDES(roomy));
            return PyArray_UpdateFlags(roomy, NPY_ARRAY_UPDATE_ALL);
        }
        py::object exact = pool::new_array(layout);
        std::copy_n(PyArray_BYTES(roomy), layout.bytes(), PyArray_BYTES(as_array(exact.ptr())));
        slots_.replace(slot, exact.release().ptr());
    }

    void operator()(const RepeatStep& repeat) {
        const size_t first = next_;
        const int64_t count = integer(repeat.count);
        next_ = repeat.end;
        ++open_loops_;
        for (int64_t turn = 0; turn < count; ++turn) {
            integer(repeat.counter) = turn;
            next_ = first;
            if (!run_turn(repeat) || (repeat.test && !holds(*repeat.test))) break;
            if (device_) device_->end_turn();
            if (turn % 4 == 0) look_for_signals();
        }
        --open_loops_;
    }

    void operator()(const BranchStep& branch) {
        if (holds(branch.condition)) run_turn(branch);
        else next_ = branch.end;
    }

    void operator()(const NestStep& nest) {
        ++open_loops_, ++open_nests_;
        run_nest(nest.kernel, &nest);
        --open_loops_, --open_nests_;
        if (!has_ended()) next_ = nest.end;
    }

    void operator()(const SwappableStep& step) {
        Buffer* buffer = &buffers_[step.first];
        for (Place home : step.homes) *buffer++ = {address(home), buffers_[home.first].owner, buffers_[home.first].origin};
    }

    void operator()(const HomecomingStep& step) {
        Buffer *const first = &buffers_[step.first], *const dead = first + step.live, *const last = first + step.homes.size();
        for (Buffer* buffer = first; buffer != dead; ++buffer) {
            char* const home = address(step.homes[buffer - first]);
            if (buffer->data == home) continue;
            Buffer* const guest = std::find_if(buffer, last, [&](const Buffer& other) { return other.data == home; });
            if (tracks_sides()) device_->move({guest->origin, home}, {buffer->origin, buffer->data}, integer(step.bytes), guest < dead);
            else if (guest < dead) std::swap_ranges(home, home + integer(step.bytes), buffer->data);
            else std::copy_n(buffer->data, integer(step.bytes), home);
            std::swap(*buffer, *guest);
        }
    }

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

    // False if the plan has ended.
    bool run_turn(const Region& region) {
        while (next_ < region.end) step();
        if (has_ended()) return false;
        for (const std::vector<uint32_t>& cycle : region.cycles) {
            for (size_t i = 1; i < cycle.size(); ++i) std::swap(buffers_[cycle[0]], buffers_[cycle[i]]);
        }
        return true;
    }

    [[gnu::noinline]] void run_nest(const KernelStep& step, const NestStep* nest) {
        Running running{{&call_back}, *this, nest, next_, step.pieces > 0};
        if (running.is_threaded && holds_locks()) enter_python();
        resume(nest);
        Scratch<void*, 64> args(step.args.size() + 1);
        for (size_t i = 0; i < step.args.size(); ++i) args[i] = address(step.args[i]);
        args[step.args.size()] = static_cast<Callback*>(&running);
        auto look = [&] { call_back(&running, 0); };
        const Pieces pieces{step.pieces, running.is_stopped, stack::Task(&look)};
        const int failure = running.is_threaded ? run_on_all_threads(step.kernel, args.data(), &pieces)
                                                : run_on_this_thread(step.kernel, args.data());
        if (!running.error) return raise_if(failure);
        take_gil();
        std::rethrow_exception(running.error);
    }

    // Takes and gives up what a nest runs with and without.
    void resume(const NestStep* nest) {
        if (nest && !nest->generators.empty()) hold_locks(nest->generators);
        if (plan_.releases_gil_) release_gil();
    }

    bool holds_locks() const { return locks_ && !locks_->is_empty(); }

    void hold_locks(const std::vector<Place>& places) {
        const auto generator = [&](Place place) { return *reinterpret_cast<PyObject**>(address(place)); };
        if (!locks_) locks_ = std::make_unique<GeneratorLocks>();
        if (std::all_of(places.begin(), places.end(), [&](Place place) { return locks_->holds(generator(place)); })) return;
        std::vector<PyObject*> generators(places.size());
        std::transform(places.begin(), places.end(), generators.begin(), generator);
        take_gil();
        slots_.while_python_runs([&] { return locks_->take(std::move(generators)), true; });
    }

    // No exception may pass through generated code, or from one stack to another.
    static int call_back(Callback* callback, int64_t step) {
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

    void serve(const Running& running, int64_t number) {
        if (number) {
            const std::vector<size_t>& ends = running.nest->ends;
            for (next_ = number == 1 ? running.first : ends[number - 2]; next_ < ends[number - 1];) step();
        } else if (!running.is_threaded || (look_slice_.is_up() && os::is_main_thread())) {
            look_for_signals();  // only the main thread hears them, and no other may be unwound while workers use its stack
        }
        if (!has_ended()) resume(running.nest);
    }

    // Enters Python. A thread that waits for one of the generators needs a moment to wake up and take its lock.
    void pause() {
        const bool has_locks = holds_locks();
        enter_python();
        if (!has_locks) return;
        release_gil();
        std::this_thread::sleep_for(std::chrono::microseconds(500));
        take_gil();
    }

    // If signals wait for a poll and none comes, as in a turn that never ends, the second that raises ends the plan.
    void look_for_signals() {
        if (!look_slice_.is_up()) return;
        const bool listens = !exits_.defers_signals || ++deferred_looks_ > most_deferred_looks;
        if (listens || holds_locks()) pause();
        look_slice_.renew(TimeSlice::now());
        if (!listens || !slots_.while_python_runs(PyErr_CheckSignals)) return;
        if (!exits_.defers_signals || outcome_.cause) throw py::error_already_set();
        hold(py::error_already_set(), outcome_.cause);
    }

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

    [[gnu::noinline]] void bind_device() {
        using Kind = Binding::Kind;
        std::vector<Binding> bindings;
        const size_t results_end = plan_.input_count_ + plan_.results_.size();
        for (size_t number = 0; number + 1 < bound_; ++number) {
            const auto [data, owner, origin] = buffers_[number];
            const Kind kind = number < plan_.input_count_ ? Kind::input : number < results_end ? Kind::result : Kind::constant;
            bindings.push_back({kind, data, owner ? 0 : sizeof(Number), as_array(owner), {}});
            if (PyObject* const found = kind == Kind::input ? Frozen::owner_of(owner) : nullptr) {
                Frozen& frozen = py::handle(found).cast<Frozen&>();
                bindings.back().lasting = {frozen.data(), frozen.size(), frozen.version(), &frozen.device_copy};
            }
        }
        bindings.push_back({Kind::arena, buffers_[bound_ - 1].data, plan_.arena_bytes_, nullptr, {}});
        device_ = plan_.device_->begin(slots_.lender);
        device_->bind(std::move(bindings));
    }

    Spot spot(Place place) { return {buffers_[place.first].origin, address(place)}; }

    // A nest gets all its memory on the host before it starts, and the steps inside it say nothing of what they use.
    bool tracks_sides() const { return device_ && !open_nests_; }

    // Reads the bool on which a region depends.
    bool holds(Place place) {
        if (tracks_sides()) {
            device_->step = next_ - 1;
            device_->use(spot(place), 1, Use::read, false);
        }
        return *address(place);
    }

    char* address(Place place) { return buffers_[place.first].data + place.second; }
    int64_t& integer(Place place) { return *reinterpret_cast<int64_t*>(address(place)); }

    Layout resolved(const Layout& layout, const std::vector<Place>& sizes) {
        return layout.resolved([&](size_t k) { return integer(sizes[k]); });
    }

    static py::object item(const Layout& layout, char* data) {
        switch (layout.descr()->type_num) {
            case NPY_OBJECT: return py::reinterpret_borrow<py::object>(*reinterpret_cast<PyObject**>(data));
            case NPY_DOUBLE: return py::float_(load<double>(data));
            default: return own(PyArray_GETITEM(as_array(layout.array(data).ptr()), data));
        }
    }

    py::object window(const HostStep& step, const std::pair<Place, Layout>& window, bool writeable) {
        const Place place = window.first;
        if (step.unboxes && !writeable && window.second.shape.empty()) return item(window.second, address(place));
        const auto array = [&](const Layout& layout) {
            if (PyObject* owner = buffers_[place.first].owner) return layout.view(address(place), owner, writeable);
            return own(PyArray_NewCopy(as_array(layout.array(address(place)).ptr()), NPY_CORDER));
        };
        return window.second.late.empty() ? array(window.second) : array(resolved(window.second, step.sizes));
    }

    void receive(const HostStep& step, const std::pair<Place, Layout>& result, PyObject* value) {
        const auto& [place, layout] = result;
        if (!PyArray_Check(value) && layout.shape.empty()) {
            if (PyArray_Pack(layout.descr(), address(place), value)) throw py::error_already_set();
        } else if (layout.late.empty() && layout.describes(value)) {  // and so is dense
            std::copy_n(PyArray_BYTES(as_array(value)), layout.bytes(), address(place));
        } else if (PyArray_CopyObject(as_array(window(step, result, true).ptr()), value)) {
            throw py::error_already_set();
        }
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

void Plan::run(Slots& slots, const std::vector<uint32_t>& inputs, const Exits& exits, Outcome& outcome) {
    using Clock = std::chrono::steady_clock;
    Call call(*this, slots, inputs, exits, outcome);
    try {
        if (!timing_) {
            while (call.position() < steps_.size()) call.step();
            return call.finish(false);
        }
        std::vector<double> seconds(steps_.size() + 1);
        Clock::time_point start = Clock::now();
        while (call.position() < steps_.size()) {
            double& spent = seconds[call.position()];
            call.step();
            call.wait_for_device();
            const Clock::time_point end = Clock::now();
            spent = std::chrono::duration<double>(end - start).count();
            start = end;
        }
        call.finish(false);
        if (outcome.has_missed) return;
        seconds.back() = std::chrono::duration<double>(Clock::now() - start).count();
        ++timed_runs_;
        for (size_t i = 0; i < seconds_.size(); ++i) seconds_[i] += seconds[i];
    } catch (const std::exception&) {  // and not the unwinding of a daemon thread, which has no GIL
        call.enter_python();
        call.finish(true);
        throw;
    }
}

}  // namespace jitfuse
