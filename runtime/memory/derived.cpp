#include "derived.hpp"

#include <algorithm>
#include <unordered_map>

namespace jitfuse::derived {

namespace {

// An address and its owner's version name some contents, and no item outlives an owner.
struct Item {
    Recipe recipe;
    std::vector<void*> addresses;
    std::vector<Frozen*> owners;
    py::object array;
    uint64_t version;

    size_t bytes() const { return PyArray_NBYTES(as_array(array.ptr())); }
};

// Never destroyed, as Python has ended by then.
std::unordered_map<uint64_t, Item>& items = *new std::unordered_map<uint64_t, Item>;

void* address_of(PyObject* array) { return PyArray_DATA(as_array(array)); }

// Versions only grow, so their sum stays the same only if each does.
uint64_t version_of(const std::vector<Frozen*>& owners) {
    uint64_t sum = 0;
    for (Frozen* owner : owners) sum += owner->version();
    return sum;
}

void erase(uint64_t key) {
    const auto removed = items.extract(key);  // its array goes last, when all is in order again
    if (!removed) return;
    for (Frozen* owner : removed.mapped().owners) {
        owner->derived.erase(std::remove(owner->derived.begin(), owner->derived.end(), key), owner->derived.end());
    }
}

// A loop over the windows of a frozen data set must not keep a result for each.
void make_room(Frozen& owner) {
    constexpr size_t always_kept = 16, most_kept = 1024, most_copies = 8;
    size_t bytes = 0;
    for (uint64_t key : owner.derived) bytes += items.at(key).bytes();
    while (owner.derived.size() >= (bytes > most_copies * owner.size() ? always_kept : most_kept)) {
        bytes -= items.at(owner.derived.front()).bytes();
        erase(owner.derived.front());
    }
}

PyObject* make(uint64_t key, Recipe recipe, PyObject* function, PyObject* const* sources, size_t count) {
    Item item{recipe, {}, {}, {}, 0};
    for (size_t i = 0; i < count; ++i) {
        PyObject* const owner = Frozen::owner_of(sources[i]);
        if (!owner) throw py::type_error("only frozen arrays derive arrays");
        item.addresses.push_back(address_of(sources[i]));
        item.owners.push_back(py::handle(owner).cast<Frozen*>());
    }
    std::sort(item.owners.begin(), item.owners.end(),
              [](Frozen* a, Frozen* b) { return std::pair(a->size(), a) > std::pair(b->size(), b); });
    item.owners.erase(std::unique(item.owners.begin(), item.owners.end()), item.owners.end());
    item.version = version_of(item.owners);  // first, so that a write during the work is seen
    PyObject* const array = checked(PyObject_Vectorcall(function, sources, count, nullptr));
    item.array = py::reinterpret_steal<py::object>(array);
    if (!PyArray_CheckExact(array)) throw py::type_error("only arrays are derived");
    erase(key);  // it is stale, or another thread has been faster
    make_room(*item.owners.at(0));
    for (Frozen* owner : item.owners) owner->derived.push_back(key);
    items.emplace(key, std::move(item));
    return Py_NewRef(array);
}

}  // namespace

PyObject* find_or_make(Recipe recipe, PyObject* function, PyObject* const* sources, size_t count) {
    uint64_t key = recipe.first;
    for (size_t i = 0; i < count; ++i) {
        key = (key ^ reinterpret_cast<uintptr_t>(address_of(sources[i]))) * 0x9E3779B97F4A7C15u;
    }
    if (const auto found = items.find(key); found != items.end()) {
        const Item& item = found->second;
        const auto is_at = [](void* address, PyObject* source) { return address == address_of(source); };
        if (item.recipe == recipe &&
            std::equal(item.addresses.begin(), item.addresses.end(), sources, sources + count, is_at) &&
            item.version == version_of(item.owners)) {
            return Py_NewRef(item.array.ptr());
        }
    }
    return make(key, recipe, function, sources, count);
}

void forget(Frozen& owner) {
    while (!owner.derived.empty()) erase(owner.derived.back());
}

size_t total_bytes() {
    size_t bytes = 0;
    for (const auto& [key, item] : items) bytes += item.bytes();
    return bytes;
}

}  // namespace jitfuse::derived
