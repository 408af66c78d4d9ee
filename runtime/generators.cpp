#include "generators.hpp"

#include <algorithm>

namespace jitfuse {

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
