#include "boundary.hpp"

#include <algorithm>
#include <unordered_set>

#include "flags.hpp"
#include "loans.hpp"

namespace jitfuse::cuda::foreign {

namespace {

// One call's way in and way out.
class Crossing : public Loans {
public:
    Crossing(Kinds& kinds, const Globals* globals, py::handle access_of)
        : kinds_(kinds), access_of_(access_of), in_(std::in_place, kinds, globals), flags_(*in_, kinds) {}

    // Gives the same arguments, with no lender, if they hold no device array.
    Arguments enter(const Arguments& given) {
        const auto never = [](PyObject*) { return false; };
        in_->add(given.function, never);
        for (size_t i = 0; i < given.count(); ++i) in_->add(given.values[i], never);
        if (!lends_arrays()) return given;
        PyObject* const function = in_->image_of(given.function);
        for (size_t i = 0; i < given.count(); ++i) values_.push_back(in_->image_of(given.values[i]));
        for (const Node& node : in_->nodes) {
            if (node.image) originals_.emplace(node.image.ptr(), &node);
        }
        return {function, values_.data(), given.positional, given.keywords, given.boundary, this};
    }

    // Takes the function's result, or null if it has raised, and gives the caller's.
    PyObject* leave(PyObject* result) {
        flags_.stop();
        std::optional<py::error_already_set> error;
        if (!result) error.emplace();
        auto returned = py::reinterpret_steal<py::object>(result);
        try {
            try {
                hand_back(returned);
            } catch (const std::exception&) {  // such as Ctrl-C or a full device, which must not cost the call's stores
                raise_in_python();
                error.emplace();
                is_salvaging_ = true;
                hand_back(returned);
            }
            out_.reset();
            in_.reset();
            end();
        } catch (const std::exception&) {
            return raise_in_python();
        }
        if (error) error->restore();
        return error ? nullptr : returned.release().ptr();
    }

    void before_reading(PyObject* object) override {
        if (PyArray_Check(object)) fetch(as_array(object));
        else if (!is_home() && reaches_loans(object)) before_python();
    }

    void before_call(PyObject* function, Access& access, PyObject** args, size_t count) override {
        if (is_home()) return;
        if (access == Access::unknown) access = static_cast<Access>(access_of_(py::handle(function)).cast<int>());
        if (access == Access::none) return;
        if (access == Access::store) {
            has_stored_ = true;
            if (originals_.count(args[0]) && !PyArray_Check(args[0])) return;
            if (in_->find(args[0]) && !PyArray_Check(args[0]) && !running) return void(args[count - 1] = outward(args[count - 1]));
        }
        const auto is_exposed = [&](PyObject* arg) {
            const bool may_be_read = access == Access::shallow ? PyArray_Check(arg) : !PyFunction_Check(arg);  // scripts only take one apart
            return may_be_read && reaches_loans(arg);
        };
        if (std::any_of(args, args + count, is_exposed)) before_python();
    }

    void at_poll() override { flags_.share(); }

    void bring_home() override {
        Loans::bring_home();
        flags_.keep_sharing();
    }

private:
    using Node = Reach::Node;

    bool lends_arrays() {
        std::shared_ptr<Library> library;
        std::vector<DeviceArray> arrays;
        std::vector<Node*> places;
        for (Node& node : in_->nodes) {
            const std::shared_ptr<Library>& its = node.kind->library;
            std::optional<DeviceArray> array = its ? its->read(node.object.ptr()) : std::nullopt;
            if (!array) continue;
            if (library && library != its) {
                PyErr_Format(PyExc_TypeError, "a call cannot mix arrays of %S and %S; convert one kind with from_dlpack, which copies nothing",
                             library->name.ptr(), its->name.ptr());
                throw py::error_already_set();
            }
            library = its;
            arrays.push_back(std::move(*array));
            places.push_back(&node);
        }
        if (!library) return false;
        std::vector<py::object> lent = lend(library, arrays);
        for (size_t i = 0; i < lent.size(); ++i) in_->replace(*places[i], std::move(lent[i]));
        return true;
    }

    bool is_known(PyObject* object) const { return originals_.count(object) || in_->find(object); }

    bool reaches_loans(PyObject* object) {
        if (!kinds_.of(object)) return false;
        Reach reach(kinds_);
        reach.add(object, [&](PyObject* container) { return is_known(container); });
        return std::any_of(reach.nodes.begin(), reach.nodes.end(), [&](const Node& node) {
            PyObject* const found = node.object.ptr();
            return originals_.count(found) || (PyArray_Check(found) && is_stale(as_array(found)));
        });
    }

    // The caller's own NumPy arrays stay what they are, and so do views of them.
    bool is_callers(PyArrayObject* array) {
        if (!callers_roots_) {
            callers_roots_.emplace();
            for (const Node& node : in_->nodes) {
                if (PyArray_Check(node.object.ptr())) callers_roots_->insert(root_of(as_array(node.object.ptr())));
            }
        }
        return !callers_roots_->empty() && callers_roots_->count(root_of(array));
    }

    // What the caller gets for an object of the function's. It is borrowed.
    PyObject* outward(PyObject* object) {
        if (!out_) out_.emplace(kinds_);
        out_->add(object, [&](PyObject* container) { return is_known(container); });
        for (; settled_ < out_->nodes.size(); ++settled_) {
            Node& node = out_->nodes[settled_];
            if (const auto original = originals_.find(node.object.ptr()); original != originals_.end()) {
                out_->replace(node, original->second->object);
            } else if (node.kind->form == Kind::Form::host_array && !is_callers(as_array(node.object.ptr()))) {
                hand_back_array(node);
            }
        }
        return out_->image_of(object);
    }

    void hand_back_array(Node& node) {
        try {
            out_->replace(node, handed_back(as_array(node.object.ptr())));
        } catch (const std::exception&) {
            if (!is_salvaging_) throw;
        }
    }

    Items outward(Items items) {
        for (Item& item : items) {
            if (item.value) item.value = py::reinterpret_borrow<py::object>(outward(item.value.ptr()));
        }
        return items;
    }

    void hand_back(py::object& returned) {
        upload_changes();
        for (Node& node : in_->nodes) {
            const Kind& kind = *node.kind;
            const bool needs_a_look = is_home() || (node.image && (has_stored_ || in_->may_have_cycles));
            if (!kind.is_mutable() || !needs_a_look) continue;
            const py::object& seen = node.image ? node.image : node.object;
            const Items now = in_->items_of(seen, kind), wanted = outward(now);
            if (node.image) change(node.object, kind, node.items, wanted);
            node.items = wanted;
            change(seen, kind, now, wanted);  // a copy that outlives the call, as in a cycle, holds no loan
        }
        if (returned) returned = py::reinterpret_borrow<py::object>(outward(returned.ptr()));
    }

    Kinds& kinds_;
    const py::handle access_of_;
    std::optional<Reach> in_, out_;
    FlagSharing flags_;
    std::vector<PyObject*> values_;
    std::unordered_map<PyObject*, const Node*> originals_;  // by what has taken the place of each
    std::optional<std::unordered_set<PyArrayObject*>> callers_roots_;
    size_t settled_ = 0;  // of the nodes on the way out
    bool has_stored_ = false, is_salvaging_ = false;
};

class ForeignBoundary : public Boundary {
public:
    using Names = std::unordered_map<uintptr_t, std::vector<py::object>>;

    ForeignBoundary(py::dict modules, std::shared_ptr<Kinds> kinds, py::object access_of, py::object copy_globals, std::optional<Names> names)
        : modules_(std::move(modules)), access_of_(std::move(access_of)), kinds_(std::move(kinds)) {
        if (!names) return;
        globals_ = std::make_unique<Globals>();
        for (const auto& [id, used] : *names) {
            const Kind kind{Kind::Form::globals, nullptr, copy_globals, {}, used};
            globals_->emplace(reinterpret_cast<PyObject*>(id), std::make_shared<Kind>(kind));
        }
    }

    // The crossing has a raw pointer: at exit, a daemon thread is unwound without the GIL, and must leave it alone.
    PyObject* call(Serve serve, PyObject* dispatcher, const Arguments& given) override {
        if (!has_library()) return serve(dispatcher, given);
        Crossing* crossing = nullptr;
        Arguments arguments = given;
        try {
            crossing = new Crossing(*kinds_, globals_.get(), access_of_);
            arguments = crossing->enter(given);
        } catch (const std::exception&) {
            delete crossing;
            return raise_in_python();
        }
        if (!arguments.lender) {
            delete crossing;
            return serve(dispatcher, given);
        }
        PyObject* const result = crossing->leave(serve(dispatcher, arguments));
        delete crossing;
        return result;
    }

private:
    // Until the program has imported one, there is nothing to look for.
    bool has_library() const {
        PyObject *const imported = PyImport_GetModuleDict(), *name;
        for (Py_ssize_t cursor = 0; PyDict_Next(modules_.ptr(), &cursor, &name, nullptr);) {
            if (PyDict_GetItem(imported, name)) return true;
        }
        return false;
    }

    const py::dict modules_;
    const py::object access_of_;
    const std::shared_ptr<Kinds> kinds_;
    std::unique_ptr<Globals> globals_;
};

}  // namespace

void bind_boundary(py::module_& module) {
    py::class_<Kinds, std::shared_ptr<Kinds>>(module, "Kinds").def(py::init<py::object>());
    py::class_<ForeignBoundary>(module, "Boundary")
        .def(py::init<py::dict, std::shared_ptr<Kinds>, py::object, py::object, std::optional<ForeignBoundary::Names>>())
        .def_property_readonly("address", [](ForeignBoundary& boundary) { return reinterpret_cast<uintptr_t>(static_cast<Boundary*>(&boundary)); });
    module.def("boundary_transfers", [] { return Loans::transfers; });
    module.def("is_lent", [](py::handle array) { return PyArray_Check(array.ptr()) && Vacant::holds(root_of(as_array(array.ptr()))); });
}

}  // namespace jitfuse::cuda::foreign
