// Straight-line programs over Python objects: the guards that run before a plan, and the building of its result.
#pragma once

#include <utility>

#include "lending.hpp"

namespace jitfuse {

// The objects of one call, each a strong reference. Reads append to it.
class Slots {
public:
    explicit Slots(size_t capacity, Lender* lender = nullptr) : lender(lender), items_(capacity) {}
    ~Slots() {
        while (size_ && holds_gil) Py_DECREF(items_[--size_]);
    }
    PyObject* operator[](size_t slot) { return items_[slot]; }
    size_t size() const { return size_; }
    void borrow(PyObject* object) { items_[size_++] = Py_NewRef(object); }
    void steal(PyObject* object) { items_[size_++] = object; }
    void truncate(size_t size) {
        while (size_ > size) Py_DECREF(items_[--size_]);
    }
    void replace(size_t slot, PyObject* stolen) { Py_DECREF(std::exchange(items_[slot], stolen)); }

    // Gives the result of `run()`, which may give up the GIL and be unwound without it.
    template <typename Run>
    auto while_python_runs(const Run& run) {
        holds_gil = false;
        try {
            const auto result = run();
            holds_gil = true;
            return result;
        } catch (const std::exception&) {
            holds_gil = true;
            throw;
        }
    }

    // At exit, Python unwinds a daemon thread that asks for the GIL back. Its objects must then be left alone.
    bool holds_gil = true;
    Lender* const lender;  // null unless some of the call's arrays are on a device

private:
    Scratch<PyObject*, 256> items_;
    size_t size_ = 0;
};

// What a read of an absent key, attribute or cell gives.
inline PyObject* missing_sentinel = nullptr;  // made when the module loads
inline PyObject* missing() { return missing_sentinel; }

// Gives `np.array(sequence)` for a list or tuple of numbers, which may be nested. Gives None if it is empty or ragged,
// if an integer lies outside the range, or if it holds anything else, whose conversion could run Python code.
py::object pack(int64_t low, int64_t high, py::handle sequence);

class Script {
public:
    // Each instruction is (name, slots, constant). The constants are borrowed, so that the garbage collector sees
    // them through whoever keeps `instructions`, and they must be kept for as long as the script.
    explicit Script(const py::tuple& instructions);

    // False if a test fails, or if a read has no answer.
    bool run(Slots& slots) const;
    // Runs a script that hands a plan's work to Python. If a signal's handler raises in it, it runs once more, so that
    // no work is lost, and `cause` gets a new reference to what was raised. Only steps that can be repeated run Python code.
    void complete(Slots& slots, PyObject*& cause) const;
    // As `run`, but gives the position of the instruction that failed, or `length()`.
    size_t first_failure(Slots& slots) const;
    // Runs it on slots that start with these objects. Gives what one slot then holds, or `missing()` if a test fails.
    py::object result(const py::tuple& given, const py::tuple& more, uint32_t returned) const;
    size_t length() const { return instructions_.size(); }

    enum class Op : uint8_t;
    struct Instruction;

private:
    std::vector<Instruction> instructions_;
};

struct Script::Instruction {
    Op op;
    bool flag = false, frozen = false;
    mutable Access access = Access::unknown;  // of a call's function
    uint32_t first = 0;
    PyObject* constant = nullptr;
    int64_t low = 0, high = 0;
    std::vector<uint32_t> slots;
    std::unique_ptr<Layout> layout;
    // Of an item: where in its dict it was first found, and that dict's own copy of the key. The GIL guards both.
    mutable Py_ssize_t position = -1;
    mutable py::object key;
};

}  // namespace jitfuse
