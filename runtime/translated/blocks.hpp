// The memory of a translated loop's arrays and lists.
#pragma once

#include <deque>

#include "../pool.hpp"

namespace jitfuse::translated {

using Word = int64_t;

// Uninitialised bytes, from the pool if they are many.
class Bytes {
public:
    Bytes() = default;
    explicit Bytes(size_t size);
    char* data() const { return large_ ? static_cast<char*>(large_.get()) : small_.get(); }
    size_t size() const { return size_; }

private:
    std::unique_ptr<char[]> small_;
    pool::Block large_;
    size_t size_ = 0;
};

struct Block {
    // Generated code reads these four.
    char* data = nullptr;
    Word marks = 0;  // a store to an array sets the byte at `marks + address / itemsize`
    Word length = 0, capacity = 0;  // of a list, in items

    Bytes bytes;
    std::vector<npy_intp> shape;
    py::object object;  // the array or list that it came from, or has become
};

// Each place in the code that makes an array or a list has a few blocks, and reuses one that no variable holds.
class Blocks {
public:
    Block& fresh() { return all_.emplace_back(); }
    Block& unheld(size_t site, const Word* held, size_t count);

private:
    std::deque<Block> all_;
    std::vector<std::vector<Block*>> by_site_;
};

// Both throw bad_alloc for a size that is negative or too large.
void shape_as_array(Block& block, size_t itemsize, const Word* shape, size_t ndim);
void reserve_items(Block& block, Word count, size_t words_an_item);

// What an array held before the loop. Only the items that the loop marked are put back, as the rest may be another
// thread's to write.
class Snapshot {
public:
    explicit Snapshot(PyArrayObject* array);
    Word marks() const;
    size_t size() const { return size_; }
    void restore() const;

private:
    char* first_;
    size_t itemsize_, size_;
    Bytes saved_;  // and then the marks
};

}  // namespace jitfuse::translated
