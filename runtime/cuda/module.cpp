// What Python sees of the GPU. jitfuse/_cuda.pyi describes it.
#include "call.hpp"
#include "foreign/boundary.hpp"

namespace jitfuse::cuda {
namespace {

py::tuple describe_device() {
    constexpr int multiprocessors = 16, major = 75, minor = 76;
    const int device = driver().device;
    const auto attribute = [&](int which) {
        int value;
        JITFUSE_CUDA(cuDeviceGetAttribute, &value, which, device);
        return value;
    };
    char name[256];
    JITFUSE_CUDA(cuDeviceGetName, name, sizeof name, device);
    return py::make_tuple(name, 10 * attribute(major) + attribute(minor), attribute(multiprocessors));
}

void synchronize() {
    const InContext context;
    JITFUSE_CUDA(cuStreamSynchronize, main_stream);
}

// No destructor takes the GIL back, since at exit that ends a daemon thread by unwinding it.
template <typename Copy>
void copy_without_gil(const char* name, const Copy& copy) {
    const InContext context;
    const Driver& cuda = driver();
    PyThreadState* const released = PyEval_SaveThread();
    const int status = copy(cuda);
    PyEval_RestoreThread(released);
    check(status, name);
}

void upload(Address to, uintptr_t from, size_t bytes) {
    const void* const source = reinterpret_cast<const void*>(from);
    copy_without_gil("cuMemcpyHtoDAsync", [&](const Driver& cuda) { return cuda.cuMemcpyHtoDAsync_v2(to, source, bytes, main_stream); });
}

std::vector<int64_t> download_integers(Address from, size_t count) {
    std::vector<int64_t> found(count);
    copy_without_gil("cuMemcpyDtoH", [&](const Driver& cuda) { return cuda.cuMemcpyDtoH_v2(found.data(), from, count * sizeof found[0]); });
    return found;
}

void issue(const Launch& launch, const std::vector<uint64_t>& words) {
    if (words.size() != launch.parameters.size()) throw std::invalid_argument("a kernel takes one word for each parameter");
    const InContext context;
    launch.issue(words.data(), words.size(), main_stream);
}

// Python's `with` block, in which libraries find the device's context.
struct Context {
    std::optional<InContext> entered;
};

std::shared_ptr<Launch> make_launch(std::shared_ptr<Module> module, const std::string& name, unsigned threads,
                                    const std::vector<std::pair<Parameter::Kind, size_t>>& parameters) {
    auto launch = std::make_shared<Launch>(std::move(module), name, threads);
    for (const auto& [kind, bytes] : parameters) launch->parameters.push_back({kind, bytes});
    return launch;
}

using CallArguments = std::vector<std::pair<LibraryCalls::Source, uint64_t>>;

std::shared_ptr<LibraryCalls> make_library_calls(const std::vector<std::tuple<std::string, uintptr_t, CallArguments>>& given,
                                                 size_t operands, size_t workspace_bytes) {
    std::vector<LibraryCalls::Call> calls;
    for (const auto& [name, address, arguments] : given) calls.push_back({name, address, arguments});
    auto step = std::make_shared<LibraryCalls>(std::move(calls));
    step->parameters.assign(operands, {Parameter::Kind::array, 0});
    step->workspace_bytes = workspace_bytes;
    return step;
}

py::list last_transfers(const PlanOnDevice& plan) {
    py::list found;
    for (const auto& [key, traffic] : plan.last_transfers) found.append(py::make_tuple(key.first, key.second, traffic.count, traffic.bytes));
    return found;
}

py::dict counts(const PlanOnDevice& plan) {
    using namespace py::literals;
    const Counts found = plan.graphs.counts();
    return py::dict("launches"_a = found.launches, "graphs"_a = found.graphs, "replays"_a = found.replays);
}

}  // namespace
}  // namespace jitfuse::cuda

PYBIND11_MODULE(_cuda, module) {
    using namespace jitfuse;
    using namespace jitfuse::cuda;
    if (_import_array() < 0) throw py::error_already_set();
    module.def("describe_device", describe_device);
    module.def("synchronize", synchronize, py::call_guard<py::gil_scoped_release>());
    module.def("upload", upload);
    module.def("download_integers", download_integers);
    foreign::bind_boundary(module);

    py::class_<Context>(module, "Context")
        .def(py::init<>())
        .def("__enter__", [](Context& context) { context.entered.emplace(); })
        .def("__exit__", [](Context& context, const py::args&) { context.entered.reset(); });
    py::enum_<Parameter::Kind>(module, "Parameter")
        .value("array", Parameter::Kind::array)
        .value("size", Parameter::Kind::size)
        .value("scalar", Parameter::Kind::scalar);
    py::enum_<LibraryCalls::Source>(module, "Source")
        .value("constant", LibraryCalls::Source::constant)
        .value("word", LibraryCalls::Source::word)
        .value("words_from", LibraryCalls::Source::words_from)
        .value("stored", LibraryCalls::Source::stored)
        .value("stream", LibraryCalls::Source::stream);

    py::class_<Module, std::shared_ptr<Module>>(module, "Module").def(py::init<const std::string&>());
    py::class_<Step, std::shared_ptr<Step>>(module, "Step", py::dynamic_attr())
        .def_property_readonly("address", [](const Step& step) { return reinterpret_cast<uintptr_t>(&step); });
    py::class_<Launch, Step, std::shared_ptr<Launch>>(module, "Launch").def(py::init(&make_launch)).def("issue", issue);
    py::class_<LibraryCalls, Step, std::shared_ptr<LibraryCalls>>(module, "LibraryCalls").def(py::init(&make_library_calls));
    py::class_<PlanOnDevice>(module, "Plan")
        .def(py::init<bool>())
        .def_property_readonly("address", [](PlanOnDevice& plan) { return reinterpret_cast<uintptr_t>(static_cast<Device*>(&plan)); })
        .def("last_transfers", last_transfers)
        .def("counts", counts);
}
