#include "generators.hpp"

#include <numpy/random/bitgen.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace jitfuse {

namespace {

// As NumPy's `aug_bitgen_t`. The streams of a RandomState are frozen, so these functions never change.
struct LegacyState {
    bitgen_t* bits;
    int has_spare;
    double spare;

    double uniform() { return bits->next_double(bits->state); }
};

// Marsaglia's polar method, which gives two at a time.
double legacy_standard_normal(LegacyState* state) {
    if (std::exchange(state->has_spare, !state->has_spare)) return std::exchange(state->spare, 0.0);
    double x, y, square;
    do {
        x = 2.0 * state->uniform() - 1.0;
        y = 2.0 * state->uniform() - 1.0;
        square = x * x + y * y;
    } while (square >= 1.0 || square == 0.0);
    const double factor = std::sqrt(-2.0 * std::log(square) / square);
    state->spare = factor * x;
    return factor * y;
}

double legacy_normal(LegacyState* state, double mean, double scale) { return mean + scale * legacy_standard_normal(state); }

double legacy_exponential(LegacyState* state, double scale) { return scale * -std::log(1.0 - state->uniform()); }

}  // namespace

py::dict legacy_distributions() {
    py::dict addresses;
    addresses["legacy_standard_normal"] = reinterpret_cast<uintptr_t>(&legacy_standard_normal);
    addresses["legacy_normal"] = reinterpret_cast<uintptr_t>(&legacy_normal);
    addresses["legacy_exponential"] = reinterpret_cast<uintptr_t>(&legacy_exponential);
    return addresses;
}

bool GeneratorLocks::holds(PyObject* generator) const {
    return std::find(generators_.begin(), generators_.end(), generator) != generators_.end();
}

// Every thread takes its locks in the order of their addresses, so no two wait for each other.
void GeneratorLocks::take(std::vector<PyObject*> generators) {
    static PyObject* const bit_generator = PyUnicode_InternFromString("_bit_generator");
    static PyObject* const lock_name = PyUnicode_InternFromString("lock");
    static PyObject* const acquire = PyUnicode_InternFromString("acquire");
    for (PyObject* held : generators_) {
        if (std::find(generators.begin(), generators.end(), held) == generators.end()) generators.push_back(held);
    }
    let_go();
    for (PyObject* generator : generators) {
        py::object lock = own(PyObject_GetAttr(own(PyObject_GetAttr(generator, bit_generator)).ptr(), lock_name));
        const auto place = std::lower_bound(locks_.begin(), locks_.end(), lock.ptr());
        if (place == locks_.end() || *place != lock.ptr()) locks_.insert(place, lock.release().ptr());
    }
    for (; taken_ < locks_.size(); ++taken_) own(PyObject_CallMethodNoArgs(locks_[taken_], acquire));
    generators_ = std::move(generators);
}

void GeneratorLocks::let_go() {
    static PyObject* const release = PyUnicode_InternFromString("release");
    generators_.clear();
    while (taken_) own(PyObject_CallMethodNoArgs(locks_[--taken_], release));
    for (; !locks_.empty(); locks_.pop_back()) Py_DECREF(locks_.back());
}

}  // namespace jitfuse
