#include "loop.hpp"

#include <algorithm>
#include <chrono>

#include "../stack.hpp"
#include "../threads.hpp"
#include "boxes.hpp"

namespace jitfuse::translated {

namespace {

// As in jitfuse/translate/flow.py. A greater status is one more reason to back out.
enum Status : Word { finished, interrupted, backed_out };

// Roughly, in nanoseconds.
constexpr double a_saved_byte = 0.1, a_boxed_item = 30;
constexpr std::chrono::milliseconds longest_hold_of_the_gil{5};

// In NumPy's order, so that a test of the sum has the same outcome.
template <typename T>
T pairwise_sum(const T* items, Word count) {
    if (count > 128) {
        const Word half = count / 16 * 8;
        return pairwise_sum(items, half) + pairwise_sum(items + half, count - half);
    }
    T total = 0;
    Word at = 0;
    if (count >= 8) {
        T lanes[8] = {};
        for (; at + 8 <= count; at += 8) {
            for (int lane = 0; lane < 8; ++lane) lanes[lane] += items[at + lane];
        }
        total = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
    }
    for (; at < count; ++at) total += items[at];
    return total;
}

struct Loop {
    uintptr_t address;
    std::vector<std::pair<size_t, bool>> given;  // which objects it takes, and whether it may write to each
    size_t outputs, output_words, words_an_item;
};

class Run {
public:
    Run(const Loop& loop, const py::list& objects, const py::function& still_holds)
        : loop_(loop), objects_(objects), still_holds_(still_holds), outputs_(1 + loop.output_words) {}

    // The status, the estimated gain and cost in nanoseconds, the outputs, and what interrupted it.
    py::tuple operator()(std::vector<Word> addresses) {
        Word status = backed_out;
        if (takes_inputs()) {
            void* args[] = {this, inputs_.data(), outputs_.data(), addresses.data(),
                            service(new_array), service(new_list), service(reserve), service(poll),
                            service(pairwise_sum<float>), service(pairwise_sum<double>)};
            const auto kernel = reinterpret_cast<Kernel>(loop_.address);
            auto run = [&] { status = kernel(args, 0, 1); };
            if (stack::has_room()) run();
            else if (!stack::run_on_spare(stack::Task(&run))) throw std::bad_alloc();
        }
        py::list outputs;
        if (status < backed_out) outputs = results();
        else for (const Snapshot& snapshot : snapshots_) snapshot.restore();
        return py::make_tuple(status, outputs_[0], cost_, outputs, interruption_);
    }

private:
    struct GivenList {
        Block* block;
        py::list before;
        bool is_written;
    };

    template <typename Function>
    static void* service(Function* function) { return reinterpret_cast<void*>(function); }

    bool takes_inputs() try {
        for (auto [position, is_written] : loop_.given) {
            py::object object = objects_[position];
            if (PyArray_CheckExact(object.ptr())) {
                if (is_written && !PyArray_ISWRITEABLE(as_array(object.ptr()))) return false;
                take_array(object, is_written);
            } else if (PyList_CheckExact(object.ptr())) {
                take_list(object, is_written);
            } else {
                Word words[3];
                inputs_.insert(inputs_.end(), words, box(object.ptr(), words, std::end(words)));
            }
        }
        return true;
    } catch (const std::exception&) {
        return false;
    }

    void take_array(const py::object& array, bool is_written) {
        Block& block = blocks_.fresh();
        block.object = array;
        block.data = PyArray_BYTES(as_array(array.ptr()));
        if (is_written) {
            block.marks = snapshots_.emplace_back(as_array(array.ptr())).marks();
            cost_ += a_saved_byte * snapshots_.back().size();
        }
        box_array(as_array(array.ptr()), block, inputs_);
    }

    void take_list(const py::object& list, bool is_written) {
        auto found = std::find_if(lists_.begin(), lists_.end(), [&](auto& given) { return given.block->object.is(list); });
        if (found == lists_.end()) {
            found = lists_.insert(found, {&blocks_.fresh(), own(PySequence_List(list.ptr())), false});
            found->block->object = list;
            box_items(list.ptr(), *found->block, loop_.words_an_item);
            cost_ += 2 * a_boxed_item * found->block->length;
        }
        found->is_written |= is_written;
        inputs_.insert(inputs_.end(), {list_tag, reinterpret_cast<Word>(found->block)});
    }

    py::list results() {
        const Unboxer unboxer(objects_, loop_.words_an_item);
        for (const GivenList& list : lists_) {
            if (!list.is_written) continue;
            if (PyList_SetSlice(list.block->object.ptr(), 0, PY_SSIZE_T_MAX, unboxer.items(*list.block).ptr())) {
                throw py::error_already_set();
            }
            cost_ += a_boxed_item * list.block->length;
        }
        py::list outputs;
        for (const Word* words = outputs_.data() + 1; outputs.size() < loop_.outputs;) outputs.append(unboxer.next(words));
        return outputs;
    }

    bool lists_are_unchanged() const {
        return std::all_of(lists_.begin(), lists_.end(), [](const GivenList& list) {
            PyObject *now = list.block->object.ptr(), **before = PySequence_Fast_ITEMS(list.before.ptr());
            PyObject** items = PySequence_Fast_ITEMS(now);
            return std::equal(before, before + list.before.size(), items, items + PyList_GET_SIZE(now));
        });
    }

    // What generated code calls. Each of the first three gives null if there is no memory.

    static Block* new_array(Run* run, Word site, const Word* held, Word count, Word itemsize, Word ndim) noexcept try {
        Block& block = run->blocks_.unheld(site, held, count);
        shape_as_array(block, itemsize, held + count, ndim);
        return &block;
    } catch (const std::exception&) {
        return nullptr;
    }

    static Block* new_list(Run* run, Word site, const Word* held, Word count) noexcept try {
        Block& block = run->blocks_.unheld(site, held, count);
        block.length = 0;
        return &block;
    } catch (const std::exception&) {
        return nullptr;
    }

    static Block* reserve(Run* run, Block* list, Word count) noexcept try {
        reserve_items(*list, count, run->loop_.words_an_item);
        return list;
    } catch (const std::exception&) {
        return nullptr;
    }

    static Word poll(Run* run) {
        if (std::chrono::steady_clock::now() - run->last_poll_ < longest_hold_of_the_gil) return finished;
        Word status = finished;
        auto pause = [&] { status = let_python_run(run); };
        stack::run_on_own(stack::Task(&pause));
        return status;
    }

    // Other threads and signal handlers may change what the loop has read, as to stop it.
    static Word let_python_run(Run* run) {
        PyEval_RestoreThread(PyEval_SaveThread());
        try {
            if (PyErr_CheckSignals()) throw py::error_already_set();
            if (!run->still_holds_().cast<bool>() || !run->lists_are_unchanged()) return backed_out;
        } catch (const py::error_already_set& error) {
            run->interruption_ = error.value();
            return interrupted;
        }
        run->last_poll_ = std::chrono::steady_clock::now();
        return finished;
    }

    const Loop& loop_;
    const py::list& objects_;
    const py::function& still_holds_;
    Blocks blocks_;
    std::vector<Snapshot> snapshots_;
    std::vector<GivenList> lists_;
    std::vector<Word> inputs_, outputs_;  // the gain comes before the outputs
    double cost_ = 0;
    py::object interruption_ = py::none();
    std::chrono::steady_clock::time_point last_poll_ = std::chrono::steady_clock::now();
};

}  // namespace

void bind_loop(py::module_& module) {
    py::class_<Loop>(module, "TranslatedLoop")
        .def(py::init<uintptr_t, std::vector<std::pair<size_t, bool>>, size_t, size_t, size_t>())
        .def("run", [](const Loop& loop, const py::list& objects, std::vector<Word> addresses, const py::function& still_holds) {
            return Run(loop, objects, still_holds)(std::move(addresses));
        });
}

}  // namespace jitfuse::translated
