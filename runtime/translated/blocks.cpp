#include "blocks.hpp"

#include <algorithm>
#include <cstring>

namespace jitfuse::translated {

namespace {

constexpr size_t most_bytes = size_t{2} << 30;

size_t product(size_t size, Word count) {
    if (count < 0 || (count && size > most_bytes / count)) throw std::bad_alloc();
    return size * count;
}

Word marks_at(const char* marks, const char* first, size_t itemsize) {
    return reinterpret_cast<Word>(marks) - (reinterpret_cast<Word>(first) >> __builtin_ctzl(itemsize));
}

}  // namespace

Bytes::Bytes(size_t size) : size_(size) {
    if (size < pool::smallest_block) small_.reset(new char[size]);
    else large_.reset(pool::take(size));
    if (!data()) throw std::bad_alloc();
}

Block& Blocks::unheld(size_t site, const Word* held, size_t count) {
    if (site >= by_site_.size()) by_site_.resize(site + 1);
    for (Block* block : by_site_[site]) {
        if (std::find(held, held + count, reinterpret_cast<Word>(block)) == held + count) return *block;
    }
    return *by_site_[site].emplace_back(&fresh());
}

void shape_as_array(Block& block, size_t itemsize, const Word* shape, size_t ndim) {
    block.shape.resize(ndim);
    size_t size = 1;
    for (size_t axis = 0; axis < ndim; ++axis) {
        if (__builtin_mul_overflow(size, block.shape[axis] = shape[axis], &size) || shape[axis] < 0) throw std::bad_alloc();
    }
    if (block.data && size <= static_cast<size_t>(block.capacity)) return;
    const size_t room = std::max<size_t>(size, block.capacity + block.capacity / 2);
    block.bytes = Bytes(product(itemsize + 1, room));
    block.data = block.bytes.data();
    block.capacity = room;
    block.marks = marks_at(block.data + room * itemsize, block.data, itemsize);
}

void reserve_items(Block& block, Word count, size_t words_an_item) {
    if (count <= block.capacity) return;
    const Word room = std::max(count, 2 * block.capacity + 8);
    Bytes larger(product(words_an_item * sizeof(Word), room));
    std::copy_n(block.data, block.length * words_an_item * sizeof(Word), larger.data());
    block.bytes = std::move(larger);
    block.data = block.bytes.data();
    block.capacity = room;
}

Snapshot::Snapshot(PyArrayObject* array)
    : first_(PyArray_BYTES(array)), itemsize_(PyArray_ITEMSIZE(array)), size_(PyArray_SIZE(array) ? itemsize_ : 0) {
    for (int axis = 0; size_ && axis < PyArray_NDIM(array); ++axis) {
        const npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        first_ += std::min<npy_intp>(reach, 0);
        size_ += std::abs(reach);
    }
    saved_ = Bytes(product(itemsize_ + 1, size_ / itemsize_));
    std::copy_n(first_, size_, saved_.data());
    std::memset(saved_.data() + size_, 0, size_ / itemsize_);
}

Word Snapshot::marks() const { return marks_at(saved_.data() + size_, first_, itemsize_); }

void Snapshot::restore() const {
    const char* mark = saved_.data() + size_;
    for (size_t at = 0; at < size_; at += itemsize_) {
        if (*mark++) std::memcpy(first_ + at, saved_.data() + at, itemsize_);
    }
}

}  // namespace jitfuse::translated
