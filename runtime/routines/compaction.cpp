// Listing the true items of a mask, and picking out the items that it selects.
#include "call.hpp"

namespace jitfuse::routines {

namespace {

constexpr double packed_item_ns = 0.15;

// Each thread counts its flags, and then calls `pack(begin, end, items before, items found)`. Gives the number of items,
// and packs nothing if that is more than `room`.
template <typename Pack>
int64_t pack_in_parts(const Call& call, const Flag* flags, int64_t count, int64_t room, const Pack& pack) {
    const int parts = parts_for(count * packed_item_ns);
    Buffer<int64_t> ends(parts + 1);
    ends[0] = 0;
    in_parts(parts, count, 64, [&](int64_t part, int64_t begin, int64_t end) {
        ends[part + 1] = call.loops->pack.count(flags + begin, end - begin);
    });
    for (int part = 0; part < parts; ++part) ends[part + 1] += ends[part];
    if (ends[parts] > room) return 0;  // as on a path that the plan is about to leave
    in_parts(parts, count, 64, [&](int64_t part, int64_t begin, int64_t end) { pack(begin, end, ends[part], ends[part + 1] - ends[part]); });
    return ends[parts];
}

}  // namespace

void compact(const Call& call) {
    const Tensor &mask = call.tensors[0], &table = call.tensors[1];
    const DenseRows masks(mask);
    const Flag* const flags = masks.read<Flag>(mask.data);
    int64_t* const out = reinterpret_cast<int64_t*>(table.data);
    *out = pack_in_parts(call, flags, mask.length(), mask.length(), [&](int64_t begin, int64_t end, int64_t before, int64_t found) {
        call.loops->pack.positions(flags + begin, end - begin, begin, out + 1 + before, found);
    });
}

void compress(const Call& call) {
    const Tensor &mask = call.tensors[0], &source = call.tensors[1], &result = call.tensors[2];
    const DenseRows masks(mask), sources(source);
    const Flag* const flags = masks.read<Flag>(mask.data);
    const char* const items = sources.read<char>(source.data);
    const int size = source.itemsize;
    pack_in_parts(call, flags, mask.length(), result.length(), [&](int64_t begin, int64_t end, int64_t before, int64_t found) {
        call.loops->pack.items(flags + begin, end - begin, items + begin * size, size, result.data + before * size, found);
    });
}

}  // namespace jitfuse::routines
