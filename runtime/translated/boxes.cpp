#include "boxes.hpp"

#include <algorithm>
#include <cstring>

#include "../script.hpp"

namespace jitfuse::translated {

namespace {

// Writes the tag, if `count` more words fit after it.
Word* start(Word* words, const Word* end, Word tag, size_t count) {
    if (static_cast<size_t>(end - words) <= count) throw std::length_error("a value is wider than its box");
    *words = tag;
    return words + 1;
}

template <typename T>
Word* put(Word* words, const Word* end, Word tag, T value) {
    words = start(words, end, tag, (sizeof value + 7) / 8);
    std::memcpy(words, &value, sizeof value);
    return words + (sizeof value + 7) / 8;
}

template <typename T>
T take(const Word*& words) {
    T value;
    std::memcpy(&value, words, sizeof value);
    words += (sizeof value + 7) / 8;
    return value;
}

PyArray_Descr* descr_of(const py::object& dtype) { return reinterpret_cast<PyArray_Descr*>(dtype.ptr()); }

py::object dtype_of(Word number) { return own(reinterpret_cast<PyObject*>(PyArray_DescrFromType(number))); }

}  // namespace

Word* box(PyObject* value, Word* words, const Word* end) {
    if (PyBool_Check(value)) return put<Word>(words, end, bool_tag, value == Py_True);
    if (PyFloat_CheckExact(value)) return put(words, end, float_tag, PyFloat_AS_DOUBLE(value));
    if (PyComplex_CheckExact(value)) return put(words, end, complex_tag, PyComplex_AsCComplex(value));
    if (PyLong_CheckExact(value)) return put(words, end, int_tag, as_int64(value));
    if (PyTuple_CheckExact(value)) {
        words = start(words, end, first_tuple_tag + PyTuple_GET_SIZE(value), 0);
        for (py::handle item : py::handle(value)) words = box(item.ptr(), words, end);
        return words;
    }
    if (!PyArray_IsScalar(value, Generic)) throw py::type_error("only numbers and tuples have boxes");
    const py::object dtype = own(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(value)));
    if (!PyDataType_ISNUMBER(descr_of(dtype))) throw py::type_error("only numbers and tuples have boxes");
    const size_t count = (PyDataType_ELSIZE(descr_of(dtype)) + 7) / 8;
    words = start(words, end, first_scalar_tag + descr_of(dtype)->type_num, count);
    *words = 0;
    PyArray_ScalarAsCtype(value, words);
    return words + count;
}

void box_array(PyArrayObject* array, const Block& block, std::vector<Word>& words) {
    const int ndim = PyArray_NDIM(array);
    words.insert(words.end(), {first_array_tag + axes_a_tag * PyArray_TYPE(array) + ndim, reinterpret_cast<Word>(&block),
                               reinterpret_cast<Word>(PyArray_DATA(array)), block.marks, true});
    words.insert(words.end(), PyArray_DIMS(array), PyArray_DIMS(array) + ndim);
    words.insert(words.end(), PyArray_STRIDES(array), PyArray_STRIDES(array) + ndim);
}

void box_items(PyObject* list, Block& block, size_t words_an_item) {
    reserve_items(block, PyList_GET_SIZE(list), words_an_item);
    for (; block.length < PyList_GET_SIZE(list); ++block.length) {
        Word* const words = reinterpret_cast<Word*>(block.data) + block.length * words_an_item;
        box(PyList_GET_ITEM(list, block.length), words, words + words_an_item);
    }
}

py::list Unboxer::items(const Block& block) const {
    py::list list(block.length);
    for (Word position = 0; position < block.length; ++position) {
        const Word* words = reinterpret_cast<const Word*>(block.data) + position * words_an_item_;
        PyList_SET_ITEM(list.ptr(), position, next(words).release().ptr());
    }
    return list;
}

py::object Unboxer::array(Word tag, const Word*& words) const {
    Layout layout;
    layout.dtype = dtype_of(tag / axes_a_tag);
    Block& block = *take<Block*>(words);
    char* data = take<char*>(words);
    const bool is_whole = words[1];
    const Word ndim = tag % axes_a_tag, *shape = words + 2;
    words = shape + 2 * ndim;
    if (!block.object) {
        layout.shape = block.shape;
        block.object = pool::new_array(layout);
        std::copy_n(block.data, layout.bytes(), PyArray_BYTES(as_array(block.object.ptr())));
    }
    if (is_whole) return block.object;
    PyArrayObject* owner = as_array(block.object.ptr());
    layout.shape.assign(shape, shape + ndim);
    layout.strides.assign(shape + ndim, words);
    return layout.view(PyArray_BYTES(owner) + (data - block.data), block.object, PyArray_ISWRITEABLE(owner));
}

py::object Unboxer::next(const Word*& words) const {
    const Word tag = *words++;
    if (tag >= first_object_tag) return objects_[tag - first_object_tag];
    if (tag >= first_array_tag) return array(tag - first_array_tag, words);
    if (tag >= first_tuple_tag) {
        py::tuple tuple(tag - first_tuple_tag);
        for (size_t position = 0; position < tuple.size(); ++position) tuple[position] = next(words);
        return std::move(tuple);
    }
    if (tag >= first_scalar_tag) {
        const py::object dtype = dtype_of(tag - first_scalar_tag);
        Word* item = const_cast<Word*>(words);
        words += (PyDataType_ELSIZE(descr_of(dtype)) + 7) / 8;
        return own(PyArray_Scalar(item, descr_of(dtype), nullptr));
    }
    switch (tag) {
        case bool_tag: return py::bool_(take<uint8_t>(words));
        case int_tag: return py::int_(take<Word>(words));
        case float_tag: return py::float_(take<double>(words));
        case complex_tag: return own(PyComplex_FromCComplex(take<Py_complex>(words)));
        case list_tag: {
            Block& block = *take<Block*>(words);
            if (!block.object) block.object = items(block);
            return block.object;
        }
        default: return py::reinterpret_borrow<py::object>(missing());
    }
}

}  // namespace jitfuse::translated
