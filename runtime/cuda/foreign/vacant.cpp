#include "vacant.hpp"

#include <array>

#include "../../os/os.hpp"

namespace jitfuse::cuda::foreign {

namespace {

constexpr int smallest_order = 12, largest_kept_order = 16, orders = 48;
constexpr size_t most_idle_mappings = 1024;  // of each size

// Its size is a power of two, which wastes only addresses. It is used again, so that a call makes no system call.
struct Mapping {
    char* start;
    int order;
    bool has_pages;

    size_t bytes() const { return size_t{1} << order; }
};

auto& idle_mappings = *new std::array<std::vector<Mapping*>, orders>;  // arrays may outlive statics

Mapping* mapping_in(PyObject* capsule) { return static_cast<Mapping*>(PyCapsule_GetPointer(capsule, nullptr)); }

Mapping* take_mapping(size_t bytes) {
    int order = smallest_order;
    while (order < orders && size_t{1} << order < bytes) ++order;
    if (order == orders) throw std::bad_alloc();
    if (std::vector<Mapping*>& idle = idle_mappings[order]; !idle.empty()) {
        Mapping* const latest = idle.back();
        idle.pop_back();
        return latest;
    }
    idle_mappings[order].reserve(most_idle_mappings);
    void* const start = os::map_pages(size_t{1} << order);
    if (!start) throw std::bad_alloc();
    os::prefer_huge_pages(start, size_t{1} << order);
    return new Mapping{static_cast<char*>(start), order, false};
}

void give_mapping_back(PyObject* capsule) {
    Mapping* const mapping = mapping_in(capsule);
    if (idle_mappings[mapping->order].size() == most_idle_mappings) {
        os::unmap_pages(mapping->start, mapping->bytes());
        delete mapping;
        return;
    }
    const bool has_pages = std::exchange(mapping->has_pages, false);
    if (has_pages && mapping->order > largest_kept_order) os::discard_pages(mapping->start, mapping->bytes());
    idle_mappings[mapping->order].push_back(mapping);
}

}  // namespace

Vacant::Vacant(size_t bytes) : owner(own(PyCapsule_New(take_mapping(bytes), nullptr, give_mapping_back))) {}

bool Vacant::holds(PyArrayObject* root) {
    PyObject* const base = PyArray_BASE(root);
    return base && PyCapsule_CheckExact(base) && PyCapsule_GetDestructor(base) == give_mapping_back;
}

char* Vacant::start() const { return mapping_in(owner.ptr())->start; }

void Vacant::note_pages() const { mapping_in(owner.ptr())->has_pages = true; }

}  // namespace jitfuse::cuda::foreign
