// Python's objects as words, and back. jitfuse/translate/boxes.py describes the format.
#pragma once

#include "blocks.hpp"

namespace jitfuse::translated {

// As in jitfuse/translate/kinds.py. The last three are each the first of a range.
enum Tag : Word {
    unbound_tag, bool_tag, int_tag, float_tag, complex_tag, list_tag,
    first_scalar_tag = 32, first_tuple_tag = 64, first_array_tag = 1024, first_object_tag = 4096,
};
constexpr Word axes_a_tag = 16;

// Writes a number, or a tuple of numbers, and gives the end of what it wrote. Throws for anything else, and for
// what does not fit before `end`.
Word* box(PyObject* value, Word* words, const Word* end);
void box_array(PyArrayObject* array, const Block& block, std::vector<Word>& words);
void box_items(PyObject* list, Block& block, size_t words_an_item);

class Unboxer {
public:
    Unboxer(const py::list& objects, size_t words_an_item) : objects_(objects), words_an_item_(words_an_item) {}
    py::object next(const Word*& words) const;
    py::list items(const Block& block) const;

private:
    py::object array(Word tag, const Word*& words) const;

    const py::list& objects_;
    size_t words_an_item_;
};

}  // namespace jitfuse::translated
