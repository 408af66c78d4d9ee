// Listing the true items of a mask, picking out the items that it selects, and listing positions as often as counts say.
#include "call.hpp"

namespace jitfuse::routines {

namespace {

// A mask in parts, each of which a thread has counted and will pack.
class CountedMask {
public:
    CountedMask(const VectorLoops& loops, const Flag* flags, int64_t count)
        : loops_(loops.pack), flags_(flags), count_(count), parts_(parts_for(0.15 * count)), ends_(parts_ + 1) {
        ends_[0] = 0;
        in_parts(parts_, count, 64, [&](int64_t part, int64_t begin, int64_t end) { ends_[part + 1] = loops_.count(flags + begin, end - begin); });
        for (int part = 0; part < parts_; ++part) ends_[part + 1] += ends_[part];
    }

    int64_t found() const { return ends_[parts_]; }

    void pack_positions(int64_t* out) const {
        in_parts(parts_, count_, 64, [&](int64_t part, int64_t begin, int64_t end) {
            loops_.positions(flags_ + begin, end - begin, begin, out + ends_[part], ends_[part + 1] - ends_[part]);
        });
    }

    void pack_items(const char* items, int itemsize, char* out) const {
        in_parts(parts_, count_, 64, [&](int64_t part, int64_t begin, int64_t end) {
            loops_.items(flags_ + begin, end - begin, items + begin * itemsize, itemsize, out + ends_[part] * itemsize, ends_[part + 1] - ends_[part]);
        });
    }

private:
    const PackLoops& loops_;
    const Flag* const flags_;
    const int64_t count_;
    const int parts_;
    Buffer<int64_t> ends_;
};

}  // namespace

void compact(const Call& call) {
    const Tensor& flags = call.tensors[0];
    const DenseRows masks(flags);
    const CountedMask mask(*call.loops, masks.read<Flag>(flags.data), flags.length());
    int64_t* const table = reinterpret_cast<int64_t*>(call.tensors[1].data);
    *table = mask.found();
    mask.pack_positions(table + 1);
}

void compress(const Call& call) {
    const Tensor &flags = call.tensors[0], &source = call.tensors[1], &result = call.tensors[2];
    const DenseRows masks(flags), sources(source);
    const CountedMask mask(*call.loops, masks.read<Flag>(flags.data), flags.length());
    if (mask.found() <= result.length()) mask.pack_items(sources.read<char>(source.data), source.itemsize, result.data);
}

// The counts add up to the result's length, but on a path that the plan is about to leave.
void expand(const Call& call) {
    const Tensor &given = call.tensors[0], &result = call.tensors[1];
    const DenseRows rows(given);
    const int64_t* const counts = rows.read<int64_t>(given.data);
    int64_t* const sources = reinterpret_cast<int64_t*>(result.data);
    const int64_t room = result.length();
    const auto count_at = [&](int64_t at) { return std::clamp<int64_t>(counts[at], 0, room); };
    const int parts = parts_for(given.length() + 0.2 * room);
    const Buffer<int64_t> ends(parts + 1);
    ends[0] = 0;
    in_parts(parts, given.length(), 64, [&](int64_t part, int64_t begin, int64_t end) {
        int64_t total = 0;
        for (int64_t at = begin; at < end; ++at) total += count_at(at);
        ends[part + 1] = total;
    });
    for (int part = 0; part < parts; ++part) ends[part + 1] = std::min(ends[part] + ends[part + 1], room);
    in_parts(parts, given.length(), 64, [&](int64_t part, int64_t begin, int64_t end) {
        constexpr int64_t burst = 8;  // so many are written whatever the count, which spares a branch that the data decide
        int64_t *out = sources + ends[part], *const last = sources + ends[part + 1];
        for (int64_t at = begin; at < end; ++at) {
            const int64_t count = std::min<int64_t>(count_at(at), last - out);
            if (count <= burst && last - out >= burst) std::fill_n(out, burst, at);
            else std::fill_n(out, count, at);
            out += count;
        }
    });
}

py::object selected(const py::object& array, const py::object& mask) {
    PyArrayObject *const items = as_array(array.ptr()), *const flags = as_array(mask.ptr());
    if (!PyArray_IS_C_CONTIGUOUS(items) || !PyArray_IS_C_CONTIGUOUS(flags) || !PyArray_SAMESHAPE(items, flags)) return array[mask];
    const CountedMask counted(*loops_of_at_most(64), static_cast<const Flag*>(PyArray_DATA(flags)), PyArray_SIZE(flags));
    const int64_t found = counted.found(), itemsize = PyArray_ITEMSIZE(items);
    py::object result = pool::new_array(Layout(py::make_tuple(array.attr("dtype"), py::make_tuple(found), py::make_tuple(found ? itemsize : 0))));
    counted.pack_items(PyArray_BYTES(items), itemsize, PyArray_BYTES(as_array(result.ptr())));
    return result;
}

}  // namespace jitfuse::routines
