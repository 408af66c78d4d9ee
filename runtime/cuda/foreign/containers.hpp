// Finds the arrays in nested containers, and replaces some by copying just the containers that lead to them.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <unordered_map>

#include "library.hpp"

namespace jitfuse::cuda::foreign {

// How the instances of a type are taken apart. `jitfuse.foreign.kinds` describes all but the built-in ones.
struct Kind {
    enum class Form : uint8_t { host_array, device_array, list, mapping, instance, immutable, function, globals } form;
    std::shared_ptr<Library> library = nullptr;  // of a device array
    py::object make = {};                        // given an object, an empty one like it; or one with the given parts
    py::object parts = {};                       // gives those of an immutable object that is no tuple
    std::vector<py::object> slots = {};          // the descriptors of an instance, or the names among some globals
    bool has_dict = false;

    bool is_array() const { return form == Form::host_array || form == Form::device_array; }
    bool is_mutable() const { return !is_array() && form != Form::immutable && form != Form::function; }
};

class Kinds {
public:
    explicit Kinds(py::object describe) : describe_(std::move(describe)) {}
    // Null for an object that is neither an array nor looked into.
    std::shared_ptr<const Kind> of(PyObject* object);

private:
    std::shared_ptr<const Kind> described(py::handle type);

    py::object describe_;
    std::unordered_map<PyTypeObject*, std::pair<py::object, std::shared_ptr<const Kind>>> known_;
    std::unordered_map<PyObject*, std::pair<py::object, std::shared_ptr<Library>>> libraries_;
};

// The dicts of globals that are searched, each for the names that some functions use.
using Globals = std::unordered_map<PyObject*, std::shared_ptr<const Kind>>;

// A list has no keys. An instance's are its slots, which may have no value, and None for its dict.
struct Item {
    py::object key, value;
};
using Items = std::vector<Item>;

// Makes in a container the changes that lead from `before` to `after`, and leaves its other items alone.
void change(py::handle container, const Kind& kind, const Items& before, const Items& after);

// The arrays and containers that can be reached from some objects.
class Reach {
public:
    struct Node {
        py::object object;
        std::shared_ptr<const Kind> kind;
        py::object image = {};  // that takes its place
        bool is_replaced = false;
        std::vector<Node*> holders = {};
        Items items = {};  // as they were when it was copied
    };

    // Functions are looked into only if there are `globals`.
    explicit Reach(Kinds& kinds, const Globals* globals = nullptr) : kinds_(kinds), globals_(globals) {}

    // Adds what is new of all that an object reaches. A container for which `is_leaf` holds is not looked into.
    void add(PyObject* root, const std::function<bool(PyObject*)>& is_leaf);
    Node* find(PyObject* object) const;
    void replace(Node& leaf, py::object image);
    // Gives the object itself if it leads to nothing that is replaced. It is borrowed.
    PyObject* image_of(PyObject* object);
    Items items_of(py::handle container, const Kind& kind) const;

    std::deque<Node> nodes;  // in the order in which they were found
    bool may_have_cycles = false;

private:
    void visit(PyObject* object, Node* holder);
    void mark(Node& node);
    py::object started_image(py::handle object);
    Items images_of(Items items);

    Kinds& kinds_;
    const Globals* const globals_;
    std::unordered_map<PyObject*, Node*> by_object_;
    size_t opened_ = 0;
    std::list<Node*> unfilled_;
};

}  // namespace jitfuse::cuda::foreign
