#include "flags.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace jitfuse::cuda::foreign {

namespace {

constexpr std::chrono::milliseconds sharing_period{10}, shortest_wait{1};

auto& watched = *new std::vector<FlagSharing*>;  // daemon threads outlive statics
bool has_watcher = false;

bool is_copied(const Reach::Node& node) { return node.image && node.kind->is_mutable(); }

void sleep_without_gil(std::chrono::milliseconds time) {
    PyThreadState* const thread = PyEval_SaveThread();
    std::this_thread::sleep_for(time);
    PyEval_RestoreThread(thread);
}

}  // namespace

void FlagSharing::share() {
    if (std::exchange(is_sharing_, true)) return;
    try {
        for (Reach::Node& node : reach_.nodes) {
            if (!is_copied(node)) continue;
            pass_on(node, node.object, node.image);
            pass_on(node, node.image, node.object);
        }
    } catch (const std::exception&) {  // a container has changed meanwhile, and the next attempt starts from there
    }
    is_sharing_ = false;
}

// The node's items are those on which both sides last agreed.
void FlagSharing::pass_on(Reach::Node& node, py::handle from, py::handle to) {
    if (node.kind->form == Kind::Form::list && (py::len(from) != node.items.size() || py::len(to) != node.items.size())) return;
    const Items now = reach_.items_of(from, *node.kind);
    Items agreed = node.items;
    for (size_t i = 0; i < now.size() && i <= agreed.size(); ++i) {
        if (!now[i].value || kinds_.of(now[i].value.ptr())) continue;
        if (i == agreed.size()) agreed.push_back(now[i]);
        else if (now[i].key.is(agreed[i].key)) agreed[i] = now[i];
    }
    change(to, *node.kind, node.items, agreed);
    node.items.swap(agreed);
}

void FlagSharing::keep_sharing() {
    if (is_watched_ || std::none_of(reach_.nodes.begin(), reach_.nodes.end(), is_copied)) return;
    watched.push_back(this);
    is_watched_ = true;
    if (std::exchange(has_watcher, true)) return;
    static PyMethodDef definition = {"share_flags", watch, METH_NOARGS, nullptr};
    try {
        py::module_::import("_thread").attr("start_new_thread")(own(PyCFunction_New(&definition, nullptr)), py::tuple());
    } catch (const py::error_already_set&) {  // no more threads can start, as at exit
        has_watcher = false;
    }
}

void FlagSharing::stop() {
    if (!std::exchange(is_watched_, false)) return;
    watched.erase(std::find(watched.begin(), watched.end(), this));
    while (is_sharing_) sleep_without_gil(shortest_wait);
}

PyObject* FlagSharing::watch(PyObject*, PyObject*) {
    for (sleep_without_gil(sharing_period); !watched.empty(); sleep_without_gil(sharing_period)) {
        for (size_t i = 0; i < watched.size(); ++i) watched[i]->share();
    }
    has_watcher = false;
    Py_RETURN_NONE;
}

}  // namespace jitfuse::cuda::foreign
