#include "containers.hpp"

#include <algorithm>

namespace jitfuse::cuda::foreign {

namespace {

using Form = Kind::Form;

constexpr size_t most_known_types = 1024;

py::object borrowed(PyObject* object) { return py::reinterpret_borrow<py::object>(object); }

void succeed(int status) {
    if (status < 0) throw py::error_already_set();
}

// Calls `take(key, value)`, which may run Python, and so let other threads change the container.
template <typename Take>
void for_each_item(PyObject* container, const Kind& kind, const Globals* globals, const Take& take) {
    if (kind.form == Form::globals) {
        for (const py::object& name : kind.slots) take(name.ptr(), PyDict_GetItem(container, name.ptr()));
    } else if (PyFunction_Check(container)) {
        PyObject* const names = PyFunction_GET_GLOBALS(container);
        const py::object parts[] = {borrowed(PyFunction_GET_CLOSURE(container)), borrowed(PyFunction_GET_DEFAULTS(container)),
                                    borrowed(PyFunction_GET_KW_DEFAULTS(container)), borrowed(globals->count(names) ? names : nullptr)};
        for (const py::object& part : parts) take(nullptr, part ? part.ptr() : Py_None);
    } else if (PyDict_CheckExact(container)) {
        PyObject *key, *value;
        for (Py_ssize_t cursor = 0; PyDict_Next(container, &cursor, &key, &value);) take(key, value);
    } else if (kind.form == Form::mapping) {
        for (py::handle pair : own(PyMapping_Items(container))) take(PyTuple_GET_ITEM(pair.ptr(), 0), PyTuple_GET_ITEM(pair.ptr(), 1));
    } else if (kind.form == Form::instance) {
        if (kind.has_dict) take(Py_None, own(PyObject_GenericGetDict(container, nullptr)).ptr());
        for (const py::object& slot : kind.slots) {
            const auto value = py::reinterpret_steal<py::object>(Py_TYPE(slot.ptr())->tp_descr_get(slot.ptr(), container, nullptr));
            if (!value) PyErr_Clear();
            take(slot.ptr(), value.ptr());
        }
    } else {
        const py::object sequence = kind.parts ? kind.parts(py::handle(container)) : borrowed(container);
        for (Py_ssize_t i = 0; i < Py_SIZE(sequence.ptr()); ++i) take(nullptr, PySequence_Fast_ITEMS(sequence.ptr())[i]);
    }
}

template <typename Sequence>
Sequence values_of(Items::const_iterator first, Items::const_iterator last) {
    Sequence values(last - first);
    std::transform(first, last, PySequence_Fast_ITEMS(values.ptr()), [](const Item& item) { return item.value.inc_ref().ptr(); });
    return values;
}

void set_item(PyObject* container, const Kind& kind, size_t position, const Item& item) {
    PyObject *const key = item.key.ptr(), *const value = item.value.ptr();
    if (kind.form == Form::list) succeed(PySequence_SetItem(container, position, value));
    else if (kind.form != Form::instance) succeed(value ? PyObject_SetItem(container, key, value) : PyObject_DelItem(container, key));
    else if (key == Py_None) succeed(PyObject_GenericSetDict(container, value, nullptr));
    else succeed(Py_TYPE(key)->tp_descr_set(key, container, value));
}

py::object empty_like(py::handle container, const Kind& kind) {
    if (kind.make) return kind.make(container);
    if (kind.form == Form::instance) return own(Py_TYPE(container.ptr())->tp_alloc(Py_TYPE(container.ptr()), 0));
    return own(kind.form == Form::list ? PyList_New(0) : PyDict_New());
}

}  // namespace

std::shared_ptr<const Kind> Kinds::of(PyObject* object) {
    PyTypeObject* const type = Py_TYPE(object);
    if (type == &PyFloat_Type || type == &PyLong_Type || type == &PyUnicode_Type) return nullptr;
    if (const auto found = known_.find(type); found != known_.end()) return found->second.second;
    const py::object held = borrowed(reinterpret_cast<PyObject*>(type));
    const std::shared_ptr<const Kind> kind = described(held);
    if (known_.size() == most_known_types) std::exchange(known_, {});
    known_.emplace(type, std::pair{held, kind});
    return kind;
}

std::shared_ptr<const Kind> Kinds::described(py::handle type) {
    const py::object description = describe_(type);
    if (description.is_none()) return nullptr;
    const auto optional = [&](const char* name) {
        const py::object found = description.attr(name);
        return found.is_none() ? py::object() : found;
    };
    std::shared_ptr<Library> library;
    if (const py::object given = optional("library")) {
        const auto made = std::make_shared<Library>(given);
        library = libraries_.try_emplace(given.ptr(), given, made).first->second.second;
    }
    return std::make_shared<Kind>(Kind{static_cast<Form>(description.attr("form").cast<int>()), library, optional("make"), optional("parts"),
                                       description.attr("slots").cast<std::vector<py::object>>(), description.attr("has_dict").cast<bool>()});
}

Items Reach::items_of(py::handle container, const Kind& kind) const {
    Items items;
    items.reserve(kind.form == Form::mapping ? PyDict_GET_SIZE(container.ptr()) : kind.slots.size() + kind.has_dict);
    for_each_item(container.ptr(), kind, globals_, [&](PyObject* key, PyObject* value) { items.push_back({borrowed(key), borrowed(value)}); });
    return items;
}

void change(py::handle container, const Kind& kind, const Items& before, const Items& after) {
    const bool is_resized_list = kind.form == Form::list && before.size() != after.size();
    const auto is_in_place = [&](const Item& a, const Item& b) { return is_resized_list ? a.value.is(b.value) : a.key.is(b.key); };
    const auto [gone, added] = std::mismatch(before.begin(), before.end(), after.begin(), after.end(), is_in_place);
    const size_t kept = gone - before.begin();
    for (size_t i = 0; i < kept; ++i) {
        if (!before[i].value.is(after[i].value)) set_item(container.ptr(), kind, i, after[i]);
    }
    if (is_resized_list) return succeed(PyList_SetSlice(container.ptr(), kept, before.size(), values_of<py::list>(added, after.end()).ptr()));
    for (auto item = gone; item != before.end(); ++item) {
        if (container.contains(item->key)) succeed(PyObject_DelItem(container.ptr(), item->key.ptr()));
    }
    for (auto item = added; item != after.end(); ++item) {
        if (item->value) set_item(container.ptr(), kind, 0, *item);
    }
}

void Reach::add(PyObject* root, const std::function<bool(PyObject*)>& is_leaf) {
    visit(root, nullptr);
    for (; opened_ < nodes.size(); ++opened_) {
        Node& node = nodes[opened_];
        if (node.kind->is_array() || (node.kind->form == Form::function && !globals_) || is_leaf(node.object.ptr())) continue;
        for_each_item(node.object.ptr(), *node.kind, globals_, [&](PyObject*, PyObject* value) {
            if (value) visit(value, &node);
        });
    }
}

void Reach::visit(PyObject* object, Node* holder) {
    py::object held = borrowed(object);
    const bool is_globals = globals_ && PyDict_CheckExact(object) && globals_->count(object);
    std::shared_ptr<const Kind> kind = is_globals ? globals_->at(object) : kinds_.of(object);
    if (!kind) return;
    Node*& node = by_object_[object];
    may_have_cycles |= node && holder && !kind->is_array();
    if (!node) node = &nodes.emplace_back(Node{std::move(held), std::move(kind)});
    if (!holder) return;
    if (node->is_replaced) mark(*holder);
    else node->holders.push_back(holder);
}

Reach::Node* Reach::find(PyObject* object) const {
    const auto found = by_object_.find(object);
    return found == by_object_.end() ? nullptr : found->second;
}

void Reach::mark(Node& node) {
    node.is_replaced = true;
    for (std::vector<Node*> waiting = std::move(node.holders); !waiting.empty();) {
        Node& holder = *waiting.back();
        waiting.pop_back();
        if (!std::exchange(holder.is_replaced, true)) waiting.insert(waiting.end(), holder.holders.begin(), holder.holders.end());
    }
}

void Reach::replace(Node& leaf, py::object image) {
    if (image.is(leaf.object)) return;
    leaf.image = std::move(image);
    mark(leaf);
}

PyObject* Reach::image_of(PyObject* object) {
    PyObject* const image = started_image(object).ptr();
    for (; !unfilled_.empty(); unfilled_.pop_front()) {
        Node& node = *unfilled_.front();
        node.items = items_of(node.object, *node.kind);
        change(node.image, *node.kind, {}, images_of(node.items));
    }
    return image;
}

// The copy of a mutable container is filled later, so cycles and long chains need no recursion.
py::object Reach::started_image(py::handle object) {
    Node* const node = find(object.ptr());
    if (!node || !node->is_replaced) return borrowed(object.ptr());
    if (node->image) return node->image;
    const Kind& kind = *node->kind;
    if (kind.is_mutable()) {
        node->image = empty_like(object, kind);
        unfilled_.push_back(node);
        return node->image;
    }
    succeed(-bool(Py_EnterRecursiveCall(" while looking for arrays in nested tuples")));
    const std::unique_ptr<Node, void (*)(Node*)> entered(node, [](Node*) { Py_LeaveRecursiveCall(); });
    const Items parts = images_of(items_of(object, kind));
    const py::tuple values = values_of<py::tuple>(parts.begin(), parts.end());
    return node->image = kind.make ? kind.make(object, values) : py::object(values);
}

Items Reach::images_of(Items items) {
    for (Item& item : items) item.value = started_image(item.value);
    return items;
}

}  // namespace jitfuse::cuda::foreign
