#include "call_tree.hpp"

#include <chrono>
#include <deque>
#include <unordered_map>

namespace jitfuse::call_tree {

// What `classify` says of a file. Any other number names a library.
constexpr int64_t users_file = -1, hidden_file = -2;
constexpr int most_depth = 200;  // under a hook each Python call takes C stack, so deeper calls run without it
constexpr size_t most_nodes = 50'000;

// One of the user's functions, or a module's top level.
struct Function {
    py::object code;
    int64_t calls = 0, next_sample = 1;
};

// The calls of one function, or of any function of one library, along one path.
struct Node {
    Node* parent = nullptr;
    Function* function = nullptr;
    int64_t library = 0, number = 0, calls = 0, open_calls = 0;
    int64_t ns = 0;  // the sum of the calls' ends, less that of their starts
    bool is_recursion = false;
    std::vector<Node*> children;
};

struct Tree {
    py::object classify, before, after;
    py::dict files;
    std::deque<Node> nodes;  // the first two are the roots of the thread that started it, and of all others
    std::unordered_map<PyObject*, Function> functions;
    int64_t paused_ns = 0;
    _PyFrameEvalFunction earlier = nullptr;
    bool is_on = false;
};

struct Thread {
    Tree* tree = nullptr;  // that `node` belongs to
    Node* node = nullptr;
    int depth = 0;
    bool is_hidden = false;
};

// The calls of other threads may outlive a tree's use, and the interpreter's end, so none is destroyed.
static Tree* tree = nullptr;
static thread_local Thread this_thread;

static int64_t clock_ns() {
    const auto time = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
}

static PyCodeObject* code_of(_PyInterpreterFrame* frame) {
#if PY_VERSION_HEX >= 0x030C0000
    PyObject* const code = PyUnstable_InterpreterFrame_GetCode(frame);
    Py_DECREF(code);  // the frame holds it
    return reinterpret_cast<PyCodeObject*>(code);
#else
    return reinterpret_cast<PyCodeObject**>(frame)[4];  // Python 3.11 has no function for `f_code`
#endif
}

// Calls the observer off the clock, and returns the int that it gives. An exception, as from Ctrl-C, is the program's.
template <typename... Arguments>
static std::optional<int64_t> ask(Tree& of, PyObject* function, const char* format, Arguments... arguments) {
    const int64_t start = clock_ns();
    this_thread.is_hidden = true;
    PyObject* const result = PyObject_CallFunction(function, format, arguments...);
    this_thread.is_hidden = false;
    of.paused_ns += clock_ns() - start;
    if (!result) return std::nullopt;
    const int64_t number = if_int64(result).value_or(0);
    Py_DECREF(result);
    return number;
}

static std::optional<int64_t> kind_of(Tree& of, PyObject* file) {
    if (PyObject* const known = PyDict_GetItem(of.files.ptr(), file)) return PyLong_AsLongLong(known);
    const std::optional<int64_t> kind = ask(of, of.classify.ptr(), "(O)", file);
    if (kind) of.files[file] = *kind;
    return kind;
}

// Returns the node for a call from `parent`, or null if the call counts as part of that one.
static Node* child_of(Tree& of, Node* parent, PyCodeObject* code, int64_t kind) {
    PyObject* const object = reinterpret_cast<PyObject*>(code);
    const bool is_users = kind == users_file;
    if (is_users ? code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR) : !parent->function) return nullptr;
    for (Node* const child : parent->children) {
        if (child->function ? child->function->code.ptr() == object : child->library == kind) {
            return child->is_recursion ? nullptr : child;
        }
    }
    if (of.nodes.size() == most_nodes) return nullptr;
    Node& child = of.nodes.emplace_back();
    child.parent = parent, child.library = kind, child.number = static_cast<int64_t>(of.nodes.size()) - 1;
    parent->children.push_back(&child);
    if (!is_users) return &child;
    child.function = &of.functions[object];
    child.function->code = py::reinterpret_borrow<py::object>(object);
    for (const Node* outer = parent; outer; outer = outer->parent) child.is_recursion |= outer->function == child.function;
    return child.is_recursion ? nullptr : &child;
}

static void set_hook(_PyFrameEvalFunction hook) { _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(), hook); }

// Tells the observer that a sampled call has ended, and keeps the call's exception unless the observer has one.
static PyObject* end_sample(Tree& of, PyCodeObject* code, PyObject* result, int64_t ns) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    const double seconds = static_cast<double>(ns) * 1e-9;
    if (ask(of, of.after.ptr(), "(OdOO)", code, seconds, result ? Py_True : Py_False, result ? result : type)) {
        PyErr_Restore(type, error, traceback);
        return result;
    }
    for (PyObject* const dropped : {type, error, traceback, result}) Py_XDECREF(dropped);
    return nullptr;
}

// No object here has a destructor: at exit, Python unwinds a daemon thread that asks for the GIL.
static PyObject* evaluate(PyThreadState* state, _PyInterpreterFrame* frame, int is_throwing) {
    Tree& of = *tree;
    Thread& thread = this_thread;
    if (thread.is_hidden || is_throwing) return of.earlier(state, frame, is_throwing);
    if (thread.depth == most_depth) {
        set_hook(of.earlier);
        PyObject* const result = of.earlier(state, frame, 0);
        if (of.is_on) set_hook(evaluate);
        return result;
    }
    if (thread.tree != &of) thread = Thread{&of, &of.nodes[1], thread.depth, false};
    PyCodeObject* const code = code_of(frame);
    const std::optional<int64_t> kind = kind_of(of, code->co_filename);
    if (!kind) return of.earlier(state, frame, 1);

    const Thread outer = thread;
    Node* const node = *kind == hidden_file ? nullptr : child_of(of, outer.node, code, *kind);
    Function* const function = node ? node->function : nullptr;
    const bool is_sample = function && ++function->calls == function->next_sample;
    if (is_sample) {
        const auto next = ask(of, of.before.ptr(), "(OL)", code, static_cast<long long>(function->calls));
        if (!next) return of.earlier(state, frame, 1);
        function->next_sample = *next;
    }
    thread = Thread{&of, node ? node : outer.node, outer.depth + 1, *kind == hidden_file};
    const int64_t start = node ? clock_ns() - of.paused_ns : 0;
    if (node) ++node->calls, ++node->open_calls, node->ns -= start;
    PyObject* const result = of.earlier(state, frame, 0);
    thread = outer;
    if (!node) return result;
    const int64_t end = clock_ns() - of.paused_ns;
    --node->open_calls, node->ns += end;
    return is_sample ? end_sample(of, code, result, end - start) : result;
}

static void start(py::object classify, py::object before, py::object after) {
    if (tree && tree->is_on) throw std::runtime_error("the calls of this process are being watched already");
    tree = new Tree;
    tree->classify = std::move(classify), tree->before = std::move(before), tree->after = std::move(after);
    tree->nodes.resize(2);
    tree->nodes[1].number = 1;
    tree->paused_ns = clock_ns();  // so that its time starts at 0
    tree->earlier = _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get());
    tree->is_on = true;
    this_thread = Thread{tree, &tree->nodes[0], 0, false};
    set_hook(evaluate);
}

static void stop() {
    if (tree && std::exchange(tree->is_on, false)) set_hook(tree->earlier);
}

static double seconds() { return tree ? static_cast<double>(clock_ns() - tree->paused_ns) * 1e-9 : 0; }

static void skip(double skipped) { tree->paused_ns += static_cast<int64_t>(skipped * 1e9); }

// Calls that have not ended count up to now.
static py::list nodes() {
    py::list rows;
    const int64_t now = tree ? clock_ns() - tree->paused_ns : 0;
    for (size_t number = 2; tree && number < tree->nodes.size(); ++number) {
        const Node& node = tree->nodes[number];
        const py::object what = node.function ? node.function->code : py::int_(node.library);
        const double time = static_cast<double>(node.ns + node.open_calls * now) * 1e-9;
        rows.append(py::make_tuple(node.parent->number, what, node.calls, time));
    }
    return rows;
}

}  // namespace jitfuse::call_tree

void jitfuse::bind_call_tree(py::module_& module) {
    module.attr("USERS_FILE") = call_tree::users_file;
    module.attr("HIDDEN_FILE") = call_tree::hidden_file;
    module.def("start_call_tree", call_tree::start);
    module.def("stop_call_tree", call_tree::stop);
    module.def("call_tree_seconds", call_tree::seconds);
    module.def("skip_call_tree_seconds", call_tree::skip);
    module.def("call_tree_nodes", call_tree::nodes);
}
