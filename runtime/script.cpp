#include "script.hpp"

#include <numpy/arrayscalars.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <unordered_map>

#include "error_state.hpp"
#include "memory/derived.hpp"
#include "memory/frozen.hpp"
#include "memory/pool.hpp"
#include "threads.hpp"

namespace jitfuse {

#define JITFUSE_READS(X) \
    X(constant) X(item) X(element) X(instance_dict) X(type_attribute) X(cell) X(defaults) X(call) X(derived) \
    X(extent) X(stride)
#define JITFUSE_TESTS(X) \
    X(is) X(same) X(identical) X(type) X(equal) X(between) X(length) X(keys) X(function) X(array) X(content) X(distinct) X(apart) \
    X(aligned) X(threads) X(errors)
#define JITFUSE_BUILDS(X) X(empty) X(view) X(scalar) X(tuple) X(list) X(dict)
#define JITFUSE_OPS(X) JITFUSE_READS(X) JITFUSE_TESTS(X) JITFUSE_BUILDS(X)

#define JITFUSE_ENUMERATOR(name) name,
enum class Script::Op : uint8_t { JITFUSE_OPS(JITFUSE_ENUMERATOR) };

namespace {

using Instruction = Script::Instruction;

constexpr Py_ssize_t farthest_remembered = 2048;  // finding a position is a search

bool same_bits(double a, double b) { return std::memcmp(&a, &b, sizeof a) == 0; }

// By type and bits, so that 1, 1.0 and True differ, as do 0.0 and -0.0, and NaN equals itself.
bool identical(PyObject* a, PyObject* b) {
    if (a == b) return true;
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    if (PyFloat_Check(a)) return same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
    if (PyComplex_Check(a)) {
        return same_bits(PyComplex_RealAsDouble(a), PyComplex_RealAsDouble(b)) &&
               same_bits(PyComplex_ImagAsDouble(a), PyComplex_ImagAsDouble(b));
    }
    if (PyArray_IsScalar(a, Float)) return same_bits(PyArrayScalar_VAL(a, Float), PyArrayScalar_VAL(b, Float));
    if (PyArray_IsScalar(a, Half)) return PyArrayScalar_VAL(a, Half) == PyArrayScalar_VAL(b, Half);
    if (PyTuple_Check(a) || PyList_CheckExact(a)) {
        PyObject **left = PySequence_Fast_ITEMS(a), **right = PySequence_Fast_ITEMS(b);
        return std::equal(left, left + Py_SIZE(a), right, right + Py_SIZE(b), identical);
    }
    if (PyArray_CheckExact(a)) {
        PyArrayObject *const left = as_array(a), *const right = as_array(b);
        return PyArray_TYPE(left) == PyArray_TYPE(right) && PyArray_SAMESHAPE(left, right) && PyArray_IS_C_CONTIGUOUS(left) &&
               PyArray_IS_C_CONTIGUOUS(right) && std::memcmp(PyArray_DATA(left), PyArray_DATA(right), PyArray_NBYTES(left)) == 0;
    }
    const int equal = PyObject_RichCompareBool(a, b, Py_EQ);
    if (equal < 0) PyErr_Clear();
    return equal > 0;
}

bool has_keys(PyObject* dict, PyObject* keys) {
    if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys)) return false;
    PyObject* key;
    for (Py_ssize_t cursor = 0, position = 0; PyDict_Next(dict, &cursor, &key, nullptr); ++position) {
        if (!identical(key, PyTuple_GET_ITEM(keys, position))) return false;
    }
    return true;
}

Layout resolved(const Instruction& in, Slots& slots) {
    return in.layout->resolved([&](size_t slot) { return as_int64(slots[slot]); });
}

bool is_array_like(PyObject* object, const Layout& layout, const Instruction& expected) {
    return layout.describes(object) && bool(PyArray_ISWRITEABLE(as_array(object))) == expected.flag &&
           (expected.flag || (Frozen::owner_of(object) != nullptr) == expected.frozen);
}

// No array has a size that does not fit.
bool has_late_layout(const Instruction& in, Slots& slots) {
    bool fits = true;
    const Layout layout = in.layout->resolved([&](size_t slot) {
        const std::optional<int64_t> size = if_int64(slots[slot]);
        fits &= size.has_value();
        return size.value_or(0);
    });
    return fits && is_array_like(slots[in.first], layout, in);
}

bool has_content(PyObject* object, PyObject* bytes) {
    py::object dense = own(PyArray_FromAny(object, nullptr, 0, 0, NPY_ARRAY_C_CONTIGUOUS, nullptr));
    return PyArray_NBYTES(as_array(dense.ptr())) == PyBytes_GET_SIZE(bytes) &&
           std::memcmp(PyArray_DATA(as_array(dense.ptr())), PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes)) == 0;
}

bool all_distinct(Slots& slots, const std::vector<uint32_t>& which) {
    if (which.size() <= 8) {  // comparing each pair is quicker than clearing a table
        for (size_t i = 1; i < which.size(); ++i) {
            for (size_t j = 0; j < i; ++j) {
                if (slots[which[i]] == slots[which[j]]) return false;
            }
        }
        return true;
    }
    size_t size = 32;
    while (size < 3 * which.size()) size *= 2;
    Scratch<PyObject*, 512> table(size);
    std::fill_n(table.data(), size, nullptr);
    for (uint32_t slot : which) {
        size_t at = (reinterpret_cast<uintptr_t>(slots[slot]) * 0x9E3779B97F4A7C15u >> 40) & (size - 1);
        for (; table[at]; at = (at + 1) & (size - 1)) {
            if (table[at] == slots[slot]) return false;
        }
        table[at] = slots[slot];
    }
    return true;
}

// Whether the first array overlaps none of the others. None is empty.
bool lies_apart(Slots& slots, const std::vector<uint32_t>& which) {
    PyArrayObject* const written = as_array(slots[which[0]]);
    return std::none_of(which.begin() + 1, which.end(), [&](uint32_t slot) { return may_overlap(written, as_array(slots[slot])); });
}

// An error from C, as in arithmetic, is a miss: tracing meets it again, at the user's line. One from Python code may
// be a signal's handler's, and passes on.
[[gnu::noinline]] bool miss_or_raise() {
    const py::error_already_set error;
    if (error.trace() || !error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw error;
    return false;
}

bool read(Slots& slots, PyObject* result) {
    if (!result) return miss_or_raise();
    slots.steal(result);
    return true;
}

bool found(Slots& slots, PyObject* object) {
    slots.borrow(object ? object : missing());
    return true;
}

// An entry is usually where it was before, and looking there takes a fraction of the time of hashing.
PyObject* item_of(PyObject* dict, const Instruction& in) {
    PyObject *key, *value;
    Py_ssize_t cursor = in.position;
    if (in.key && PyDict_Next(dict, &cursor, &key, &value) && key == in.key.ptr()) return value;
    if (in.position < 0 && PyUnicode_CheckExact(in.constant)) {
        for (in.position = cursor = 0; in.position < farthest_remembered && PyDict_Next(dict, &cursor, &key, &value);) {
            if (PyUnicode_CheckExact(key) && identical(key, in.constant)) {
                in.key = py::reinterpret_borrow<py::object>(key);
                break;
            }
            in.position = cursor;
        }
    }
    return PyDict_GetItem(dict, in.constant);
}

PyObject* call_with(Slots& slots, const Instruction& in) {
    Scratch<PyObject*, 8> args(in.slots.size());
    for (size_t i = 0; i < in.slots.size(); ++i) args[i] = slots[in.slots[i]];
    if (slots.lender) slots.lender->before_call(in.constant, in.access, args.data(), in.slots.size());
    return PyObject_Vectorcall(in.constant, args.data(), in.slots.size(), nullptr);
}

// The object in a slot, with the items of its arrays filled in.
PyObject* contents(Slots& slots, uint32_t slot) {
    if (slots.lender) slots.lender->before_reading(slots[slot]);
    return slots[slot];
}

PyObject* derive(Slots& slots, const Instruction& in) {
    Scratch<PyObject*, 8> sources(in.slots.size());
    for (size_t i = 0; i < in.slots.size(); ++i) sources[i] = slots[in.slots[i]];
    return derived::find_or_make({in.low, in.high}, in.constant, sources.data(), in.slots.size());
}

PyObject* collect(Slots& slots, PyObject* sequence, const std::vector<uint32_t>& which) {
    PyObject** items = PySequence_Fast_ITEMS(checked(sequence));
    for (uint32_t slot : which) *items++ = Py_NewRef(slots[slot]);
    return sequence;
}

[[gnu::always_inline]] inline bool execute(const Instruction& in, Slots& slots) {
    using Op = Script::Op;
    PyObject* const object = slots[in.first];
    switch (in.op) {
        case Op::constant: return found(slots, in.constant);
        case Op::item: return PyDict_Check(object) && found(slots, item_of(object, in));
        case Op::element: {
            if (!PyTuple_Check(object) && !PyList_Check(object)) return false;
            const Py_ssize_t position = in.low < 0 ? in.low + Py_SIZE(object) : in.low;
            return 0 <= position && position < Py_SIZE(object) && found(slots, PySequence_Fast_ITEMS(object)[position]);
        }
        case Op::instance_dict: return read(slots, PyObject_GenericGetDict(object, nullptr));
        case Op::type_attribute:
            return found(slots, _PyType_Lookup(in.flag ? reinterpret_cast<PyTypeObject*>(object) : Py_TYPE(object),
                                               in.constant));
        case Op::cell: return found(slots, PyCell_GET(PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(object), in.low)));
        case Op::defaults:
            return found(slots, in.flag ? PyFunction_GET_KW_DEFAULTS(object) : PyFunction_GET_DEFAULTS(object));
        case Op::call: return read(slots, call_with(slots, in));
        case Op::derived: slots.steal(derive(slots, in)); return true;
        case Op::extent:
            return PyArray_CheckExact(object) && in.low < PyArray_NDIM(as_array(object)) &&
                   read(slots, PyLong_FromSsize_t(PyArray_DIM(as_array(object), in.low)));
        case Op::stride:  // in items, without its sign
            return PyArray_CheckExact(object) && in.low < PyArray_NDIM(as_array(object)) &&
                   read(slots, PyLong_FromSsize_t(std::abs(PyArray_STRIDE(as_array(object), in.low)) /
                                                  std::max<npy_intp>(PyArray_ITEMSIZE(as_array(object)), 1)));

        case Op::is: return object == in.constant;
        case Op::same: return object == slots[in.slots[1]];
        case Op::identical: return identical(contents(slots, in.first), contents(slots, in.slots[1]));
        case Op::type: return reinterpret_cast<PyObject*>(Py_TYPE(object)) == in.constant;
        case Op::equal: return identical(object, in.constant);
        case Op::between: {
            const std::optional<int64_t> value = if_int64(object);
            return value && in.low <= *value && *value <= in.high;
        }
        case Op::length: return (PyDict_Check(object) ? PyDict_GET_SIZE(object) : Py_SIZE(object)) == in.low;
        case Op::keys: return PyDict_Check(object) && has_keys(object, in.constant);
        case Op::function:
            return PyFunction_Check(object) && PyFunction_GET_CODE(object) == PyTuple_GET_ITEM(in.constant, 0) &&
                   PyFunction_GET_GLOBALS(object) == PyTuple_GET_ITEM(in.constant, 1);
        case Op::array: return in.layout->late.empty() ? is_array_like(object, *in.layout, in) : has_late_layout(in, slots);
        case Op::content: return has_content(contents(slots, in.first), in.constant);
        case Op::distinct: return all_distinct(slots, in.slots);
        case Op::apart: return lies_apart(slots, in.slots);
        case Op::aligned: return bool(PyArray_ISALIGNED(as_array(object))) == in.flag;
        case Op::threads: return team_size() == in.low;
        case Op::errors: return error_state() == in.low;

        case Op::empty: slots.steal(pool::new_array(resolved(in, slots)).release().ptr()); return true;
        case Op::view: {  // a second slot holds more of the offset
            py::object base = own(PyArray_FromAny(object, nullptr, 0, 0, 0, nullptr));
            char* const first = PyArray_BYTES(as_array(base.ptr())) + in.low +
                                (in.slots.size() > 1 ? as_int64(slots[in.slots[1]]) : 0);
            py::object view = in.layout->late.empty() ? in.layout->view(first, base, in.flag)
                                                      : resolved(in, slots).view(first, base, in.flag);
            slots.steal(view.release().ptr());
            return true;
        }
        case Op::scalar:
            slots.steal(checked(PyArray_ToScalar(PyArray_DATA(as_array(contents(slots, in.first))), as_array(object))));
            return true;
        case Op::tuple: slots.steal(collect(slots, PyTuple_New(in.slots.size()), in.slots)); return true;
        case Op::list: slots.steal(collect(slots, PyList_New(in.slots.size()), in.slots)); return true;
        case Op::dict: {
            py::dict result;
            for (size_t i = 0; i < in.slots.size(); i += 2) result[slots[in.slots[i]]] = py::handle(slots[in.slots[i + 1]]);
            slots.steal(result.release().ptr());
            return true;
        }
    }
    return false;
}

Instruction parse(const py::tuple& spec) {
    using Op = Script::Op;
#define JITFUSE_NAMED(name) {#name, Op::name},
    static const std::unordered_map<std::string, Op> ops = {JITFUSE_OPS(JITFUSE_NAMED)};
    Instruction in;
    in.op = ops.at(spec[0].cast<std::string>());
    in.slots = spec[1].cast<std::vector<uint32_t>>();
    in.first = in.slots.empty() ? 0 : in.slots[0];
    const py::object constant = spec[2];
    in.constant = constant.ptr();
    switch (in.op) {
        case Op::element: case Op::cell: case Op::length: case Op::threads: case Op::errors: case Op::extent:
        case Op::stride:
            in.low = constant.cast<int64_t>();
            break;
        case Op::defaults: case Op::aligned: in.flag = constant.cast<bool>(); break;
        case Op::between: std::tie(in.low, in.high) = constant.cast<std::pair<int64_t, int64_t>>(); break;
        case Op::type_attribute: {  // (name, whether the object is itself the type)
            const auto parts = constant.cast<py::tuple>();
            in.constant = parts[0].ptr();
            in.flag = parts[1].cast<bool>();
            break;
        }
        case Op::derived: {  // (function, recipe)
            const auto parts = constant.cast<py::tuple>();
            in.constant = parts[0].ptr();
            std::tie(in.low, in.high) = parts[1].cast<derived::Recipe>();
            break;
        }
        case Op::empty: in.layout = std::make_unique<Layout>(constant.cast<py::tuple>()); break;
        case Op::array: case Op::view: {  // (layout, writeable, frozen or offset)
            const auto parts = constant.cast<py::tuple>();
            in.layout = std::make_unique<Layout>(parts[0]);
            in.flag = parts[1].cast<bool>();
            in.low = parts[2].cast<int64_t>();
            in.frozen = in.low != 0;
            break;
        }
        default: break;
    }
    return in;
}

// Walks lists and tuples of numbers that are nested to a given shape. It runs no Python code.
struct Packer {
    static constexpr int most_axes = 4;
    int64_t low, high;
    int ndim = 0;
    npy_intp shape[most_axes] = {};

    static bool is_sequence(PyObject* object) { return PyList_CheckExact(object) || PyTuple_CheckExact(object); }

    // Takes the shape from the first item at each depth, and gives the innermost, or null if there is none.
    PyObject* measure(PyObject* object) {
        for (; is_sequence(object); object = PySequence_Fast_ITEMS(object)[0]) {
            if (ndim == most_axes || !Py_SIZE(object)) return nullptr;
            shape[ndim++] = Py_SIZE(object);
        }
        return ndim ? object : nullptr;
    }

    template <typename Take>
    bool all(PyObject* sequence, const Take& take, int axis = 0) const {
        if (!is_sequence(sequence) || Py_SIZE(sequence) != shape[axis]) return false;
        PyObject **first = PySequence_Fast_ITEMS(sequence), **last = first + shape[axis];
        if (axis + 1 == ndim) return std::all_of(first, last, take);
        return std::all_of(first, last, [&](PyObject* row) { return all(row, take, axis + 1); });
    }

    bool fits(PyObject* integer, int64_t& value) const {
        const std::optional<int64_t> found = if_int64(integer);
        value = found.value_or(0);
        return found && low <= value && value <= high;
    }

    bool is_number(PyObject* item) const {
        int64_t value;
        if (PyFloat_CheckExact(item) || PyBool_Check(item) || PyComplex_CheckExact(item)) return true;
        if (PyLong_CheckExact(item)) return fits(item, value);
        if (!PyArray_CheckAnyScalarExact(item)) return false;
        if (PyArray_IsScalar(item, Integer)) return !PyArray_IsScalar(item, Timedelta) && fits(item, value);
        return PyArray_IsScalar(item, Inexact) || PyArray_IsScalar(item, Bool);
    }

    // Gives None unless `convert(item, place)` accepts every item.
    template <typename Item, typename Convert>
    py::object filled(PyObject* sequence, int type, const Convert& convert) const {
        py::object array = own(PyArray_SimpleNew(ndim, shape, type));
        Item* next = static_cast<Item*>(PyArray_DATA(as_array(array.ptr())));
        return all(sequence, [&](PyObject* item) { return convert(item, *next++); }) ? array : py::none();
    }
};

}  // namespace

py::object pack(int64_t low, int64_t high, py::handle sequence) {
    Packer packer{low, high};
    PyObject* const first = packer.measure(sequence.ptr());
    // A ragged sequence may hold far fewer items than its first rows promise, so nothing is allocated for one.
    if (!first || !packer.all(sequence.ptr(), [](PyObject*) { return true; })) return py::none();
    py::object array = py::none();
    if (PyFloat_CheckExact(first)) {
        array = packer.filled<double>(sequence.ptr(), NPY_DOUBLE, [](PyObject* item, double& value) {
            if (!PyFloat_CheckExact(item)) return false;
            value = PyFloat_AS_DOUBLE(item);
            return true;
        });
    } else if (PyLong_CheckExact(first)) {
        array = packer.filled<int64_t>(sequence.ptr(), NPY_INTP, [&](PyObject* item, int64_t& value) {
            return PyLong_CheckExact(item) && packer.fits(item, value);
        });
    }
    if (!array.is_none()) return array;
    if (!packer.all(sequence.ptr(), [&](PyObject* item) { return packer.is_number(item); })) return py::none();
    return own(PyArray_FromAny(sequence.ptr(), nullptr, 0, 0, 0, nullptr));
}

Script::Script(const py::tuple& instructions) {
    for (py::handle spec : instructions) instructions_.push_back(parse(spec.cast<py::tuple>()));
}

size_t Script::first_failure(Slots& slots) const {
    size_t position = 0;
    while (position < instructions_.size() && execute(instructions_[position], slots)) ++position;
    return position;
}

bool Script::run(Slots& slots) const {
    for (const Instruction& instruction : instructions_) {
        if (!execute(instruction, slots)) return false;
    }
    return true;
}

void Script::complete(Slots& slots, PyObject*& cause) const {
    const size_t given = slots.size();
    try {
        if (run(slots)) return;
    } catch (const py::error_already_set& error) {
        if (error.matches(PyExc_MemoryError)) throw;
        hold(error, cause);
        slots.truncate(given);
        if (run(slots)) return;
    }
    throw std::runtime_error("jitfuse could not hand the results of a plan to Python");
}

py::object Script::result(const py::tuple& given, const py::tuple& more, uint32_t returned) const {
    Slots slots(given.size() + more.size() + length());
    for (const py::tuple* objects : {&given, &more}) {
        for (py::handle object : *objects) slots.borrow(object.ptr());
    }
    const bool holds = slots.while_python_runs([&] { return run(slots); });
    return py::reinterpret_borrow<py::object>(holds ? slots[returned] : missing());
}

}  // namespace jitfuse
