#include "plan.hpp"

#include <algorithm>
#include <chrono>

#include "pool.hpp"

namespace jitfuse {

using Clock = std::chrono::steady_clock;

// All that belongs to one run of a plan.
class Plan::Call {
public:
    Call(const Plan& plan, Slots& slots, const std::vector<uint32_t>& inputs, size_t& marks)
        : plan_(plan), slots_(slots), marks_(marks), buffers_(plan.buffer_count_), numbers_(inputs.size()),
          args_(plan.most_args_) {
        const auto size_at = [&](size_t input) { return as_int64(slots[inputs[input]]); };
        for (uint32_t slot : inputs) bind_input(slots[slot]);
        for (const Layout& layout : plan.results_) {
            bind_new(layout.late.empty() ? pool::new_array(layout) : pool::new_array(layout.resolved(size_at)));
        }
        for (const py::object& constant : plan.constants_) bind_array(constant.ptr());
        bind_arena();
    }

    size_t position() const { return next_; }
    bool has_missed() const { return has_missed_; }
    void step() { std::visit(*this, plan_.steps_[next_++]); }

    void operator()(const RepeatStep& repeat) {
        const size_t first = next_;
        const int64_t count = integer(repeat.count);
        for (const Cycle& cycle : repeat.cycles) {
            Buffer* buffer = &buffers_[cycle.first];
            for (Place home : cycle.homes) *buffer++ = {address(home), buffers_[home.first].owner};
        }
        for (int64_t turn = 0, until_look = repeat.turns_a_look; turn < count; turn += repeat.stride) {
            integer(repeat.counter) = turn;
            for (next_ = first; next_ < repeat.end;) step();
            for (const Cycle& cycle : repeat.cycles) {
                Buffer* const buffers = &buffers_[cycle.first];
                for (size_t i = 1; i < cycle.homes.size(); ++i) std::swap(buffers[0], buffers[i]);
            }
            if (--until_look) continue;
            until_look = repeat.turns_a_look;
            look_for_signals();
        }
        next_ = repeat.end;
        for (const Cycle& cycle : repeat.cycles) send_home(cycle);
    }

    void operator()(const KernelStep& step) {
        if (plan_.releases_gil_) release_gil();
        for (size_t i = 0; i < step.args.size(); ++i) args_[i] = address(step.args[i]);
        const int failure =
            step.threaded ? run_on_all_threads(step.kernel, args_.data()) : run_on_this_thread(step.kernel, args_.data());
        if (!failure) return;
        take_gil();
        if (failure == out_of_memory) throw std::bad_alloc();
        throw std::runtime_error("oneDNN failed to run a step");
    }

    void operator()(const CheckStep& step) {
        const char* item = address(step.first);
        for (int64_t left = step.count; left; --left, item += step.step) {
            const int64_t value = step.is_wide ? *reinterpret_cast<const int64_t*>(item) : *reinterpret_cast<const int32_t*>(item);
            if (step.low <= value && value <= step.high) continue;
            if ((has_missed_ = step.error.is_none())) {
                next_ = plan_.steps_.size();
                return;
            }
            take_gil();
            py::list sizes;
            for (Place size : step.sizes) sizes.append(integer(size));
            PyErr_SetObject(step.error.ptr(), step.message.attr("format")(value, *sizes).ptr());
            throw py::error_already_set();
        }
    }

    void operator()(const MarkStep&) { ++marks_; }

    void operator()(const HostStep& step) {
        take_gil();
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

    // Not in a destructor: at exit this ends a daemon thread by unwinding it, which there would abort the process.
    void take_gil() {
        if (!released_) return;
        PyEval_RestoreThread(released_);
        released_ = nullptr;
        slots_.holds_gil = true;
    }

private:
    struct Buffer {
        char* data;
        PyObject* owner;  // null for a number
    };
    struct alignas(16) Number {
        char bytes[16];
    };

    void release_gil() {
        if (released_) return;
        slots_.holds_gil = false;
        released_ = PyEval_SaveThread();
    }

    // Taking the GIL may mean a wait of some milliseconds, so it is done only now and then.
    void look_for_signals() {
        const Clock::time_point now = Clock::now();
        if (last_look_ == Clock::time_point{}) last_look_ = now;
        if (now - last_look_ < std::chrono::milliseconds(100)) return;
        last_look_ = now;
        take_gil();
        if (PyErr_CheckSignals()) throw py::error_already_set();
    }

    void send_home(const Cycle& cycle) {
        Buffer *const first = &buffers_[cycle.first], *const last = first + cycle.homes.size();
        for (Buffer* buffer = first; buffer != last; ++buffer) {
            char* const home = address(cycle.homes[buffer - first]);
            if (buffer->data == home) continue;
            std::swap_ranges(home, home + integer(cycle.bytes), buffer->data);
            std::swap(*buffer, *std::find_if(buffer, last, [&](const Buffer& other) { return other.data == home; }));
        }
    }

    void bind_array(PyObject* array) { buffers_[bound_++] = {PyArray_BYTES(as_array(array)), array}; }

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
        buffers_[bound_++] = {number, nullptr};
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
        buffers_[bound_++] = {arena_ ? static_cast<char*>(arena_.get()) : small_arena_, nullptr};
    }

    char* address(Place place) { return buffers_[place.first].data + place.second; }
    int64_t& integer(Place place) { return *reinterpret_cast<int64_t*>(address(place)); }

    static py::object item(const Layout& layout, char* data) {
        switch (layout.descr()->type_num) {
            case NPY_OBJECT: return py::reinterpret_borrow<py::object>(*reinterpret_cast<PyObject**>(data));
            case NPY_DOUBLE: return py::float_(*reinterpret_cast<double*>(data));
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
        if (window.second.late.empty()) return array(window.second);
        return array(window.second.resolved([&](size_t k) { return integer(step.sizes[k]); }));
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
    size_t& marks_;
    bool has_missed_ = false;
    Scratch<Buffer, 64> buffers_;
    Scratch<Number, 32> numbers_;
    Scratch<void*, 64> args_;
    size_t bound_ = 0, next_ = 0;
    Clock::time_point last_look_;
    pool::Block arena_;
    PyThreadState* released_ = nullptr;
    alignas(64) char small_arena_[8192];
};

Plan::Plan(size_t inputs, const std::vector<py::tuple>& results, std::vector<py::object> constants, size_t arena_bytes,
           bool releases_gil)
    : input_count_(inputs), buffer_count_(inputs + results.size() + constants.size() + 1),
      results_(results.begin(), results.end()), constants_(std::move(constants)), arena_bytes_(arena_bytes),
      releases_gil_(releases_gil) {}

void Plan::add_kernel(uintptr_t address, std::vector<Place> args, bool threaded, py::object owner) {
    most_args_ = std::max(most_args_, args.size());
    steps_.emplace_back(KernelStep{reinterpret_cast<Kernel>(address), std::move(args), threaded, std::move(owner)});
}

void Plan::add_check(const Window& items, int64_t low, int64_t high, py::object error, py::str message,
                     std::vector<Place> sizes) {
    const Layout layout(items.second);
    has_late_guards_ |= error.is_none();
    const bool is_wide = PyDataType_ELSIZE(layout.descr()) == 8, is_single = layout.shape.empty();
    const int64_t count = is_single ? 1 : layout.shape[0], step = is_single ? 0 : layout.strides[0];
    steps_.emplace_back(
        CheckStep{items.first, is_wide, count, step, low, high, std::move(error), std::move(message), std::move(sizes)});
}

void Plan::add_host(py::object call, const std::vector<Window>& operands, const std::vector<Window>& results,
                    std::vector<Place> sizes, bool unboxes, bool fills) {
    HostStep step{std::move(call), {}, {}, std::move(sizes), unboxes, fills};
    for (const auto& [place, layout] : operands) step.operands.emplace_back(place, Layout(layout));
    for (const auto& [place, layout] : results) step.results.emplace_back(place, Layout(layout));
    steps_.emplace_back(std::move(step));
    has_host_steps_ = true;
}

size_t Plan::begin_repeat(Place count, Place counter, int64_t stride, int64_t turns_a_look) {
    steps_.emplace_back(RepeatStep{count, counter, stride, turns_a_look, {}, 0});
    return steps_.size() - 1;
}

std::vector<uint32_t> Plan::add_cycle(size_t repeat, const std::vector<Place>& homes, Place bytes) {
    std::get<RepeatStep>(steps_.at(repeat)).cycles.push_back({static_cast<uint32_t>(buffer_count_), homes, bytes});
    std::vector<uint32_t> numbers(homes.size());
    for (uint32_t& number : numbers) number = static_cast<uint32_t>(buffer_count_++);
    return numbers;
}

void Plan::end_repeat(size_t repeat) { std::get<RepeatStep>(steps_.at(repeat)).end = steps_.size(); }

void Plan::set_timing(bool on) {
    timing_ = on;
    if (!on) return;
    seconds_.assign(steps_.size(), 0);
    timed_runs_ = 0;
}

bool Plan::run(Slots& slots, const std::vector<uint32_t>& inputs, size_t& marks) {
    Call call(*this, slots, inputs, marks);
    if (!timing_) {
        while (call.position() < steps_.size()) call.step();
        call.take_gil();
        return !call.has_missed();
    }
    std::vector<double> seconds(steps_.size());
    for (Clock::time_point start = Clock::now(); call.position() < steps_.size();) {
        double& spent = seconds[call.position()];
        call.step();
        const Clock::time_point end = Clock::now();
        spent = std::chrono::duration<double>(end - start).count();
        start = end;
    }
    call.take_gil();
    if (call.has_missed()) return false;
    ++timed_runs_;
    for (size_t i = 0; i < steps_.size(); ++i) seconds_[i] += seconds[i];
    return true;
}

}  // namespace jitfuse
