// What Python sees of oneDNN. jitfuse/_onednn.pyi describes it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "step.hpp"

namespace jitfuse {
namespace {

namespace py = pybind11;
using Tag = dnnl::memory::format_tag;

dnnl::memory::data_type type_named(const std::string& name) {
    if (name == "float32") return dnnl::memory::data_type::f32;
    if (name == "bfloat16") return dnnl::memory::data_type::bf16;
    throw py::value_error("oneDNN is not given " + name);
}

Desc with_channel_blocks(const Dims& dims, const std::string& type, int block) {
    static const Tag tags[2][3] = {{Tag::nCw8c, Tag::nChw8c, Tag::nCdhw8c}, {Tag::nCw16c, Tag::nChw16c, Tag::nCdhw16c}};
    if ((block != 8 && block != 16) || dims.size() < 3 || dims.size() > 5) throw py::value_error("no such format");
    return {dims, type_named(type), tags[block == 16][dims.size() - 3]};
}

py::object blocking(const Desc& desc) {
    if (desc.get_format_kind() != dnnl::memory::format_kind::blocked) return py::none();
    return py::make_tuple(desc.get_padded_dims(), desc.get_strides(), desc.get_inner_idxs(), desc.get_inner_blks());
}

}  // namespace
}  // namespace jitfuse

PYBIND11_MODULE(_onednn, module) {
    using namespace jitfuse;
    const dnnl_version_t* version = dnnl_version();
    module.attr("VERSION") = py::make_tuple(version->major, version->minor, version->patch);
    module.attr("KERNEL") = reinterpret_cast<uintptr_t>(&Step::kernel);
    module.attr("SEES_NAN") = Routine::sees_nan;
    module.def("reruns", [] { return Routine::reruns.load(); });
    module.def("has_avx512", [] {
        const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core);
        return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
    });

    py::class_<Desc>(module, "Desc", py::module_local())
        .def_static("any",
                    [](const Dims& dims, const std::string& type) { return Desc(dims, type_named(type), Tag::any); })
        .def_static("strided", [](const Dims& dims, const std::string& type, const Dims& strides) {
            return Desc(dims, type_named(type), strides);
        })
        .def_static("with_channel_blocks", with_channel_blocks)
        .def("blocking", blocking)
        .def_property_readonly("nbytes", [](const Desc& desc) { return desc.get_size(); });

    py::class_<Primitive, std::shared_ptr<Primitive>>(module, "Primitive")
        .def_static("convolution", Primitive::convolution)
        .def_static("matmul", Primitive::matmul)
        .def_static("reorder", Primitive::reorder)
        .def("create", &Primitive::create)
        .def_property_readonly("implementation", &Primitive::implementation)
        .def_property_readonly("weights", &Primitive::weights)
        .def_property_readonly("scratchpad_bytes", &Primitive::scratchpad_bytes);

    py::class_<Epilogue>(module, "Epilogue").def(py::init<Steps, const std::vector<Epilogue::Spec>&>());
    py::class_<Border>(module, "Border").def(py::init<Steps, Steps, int64_t, std::vector<Border::Axis>>());
    py::class_<Routine, std::shared_ptr<Routine>>(module, "Routine")
        .def(py::init<std::shared_ptr<Primitive>, std::shared_ptr<Primitive>, std::optional<Epilogue>, std::optional<Border>>());
    py::class_<Step>(module, "Step")
        .def(py::init<const std::vector<Step::TaskSpec>&, int64_t>())
        .def_property_readonly("scratch_bytes", &Step::scratch_bytes)
        .def_property_readonly("address", [](const Step& step) { return reinterpret_cast<uintptr_t>(&step); });
}
