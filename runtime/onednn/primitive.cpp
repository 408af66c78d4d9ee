#include "primitive.hpp"

#include <unordered_map>

namespace jitfuse {

namespace {

// Never destroyed: a daemon thread may still be running a step at exit.
const dnnl::engine& engine() {
    static const auto* cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
    return *cpu;
}

dnnl::algorithm algorithm_named(const std::string& name) {
    using A = dnnl::algorithm;
    static const std::unordered_map<std::string, A> algorithms = {
        {"add", A::binary_add},         {"subtract", A::binary_sub},       {"multiply", A::binary_mul},
        {"divide", A::binary_div},      {"maximum", A::binary_max},        {"minimum", A::binary_min},
        {"linear", A::eltwise_linear},  {"relu", A::eltwise_relu},         {"positive_part", A::eltwise_relu},
        {"leaky_relu", A::eltwise_relu}, {"clip", A::eltwise_clip},        {"absolute", A::eltwise_abs},
        {"square", A::eltwise_square},  {"tanh", A::eltwise_tanh},         {"sigmoid", A::eltwise_logistic},
        {"swish", A::eltwise_swish},    {"gelu_tanh", A::eltwise_gelu_tanh}, {"gelu_erf", A::eltwise_gelu_erf},
    };
    return algorithms.at(name);
}

dnnl::primitive_attr attributes(const std::vector<PostOp>& post_ops) {
    dnnl::post_ops chain;
    for (const auto& [name, alpha, beta, operand] : post_ops) {
        operand ? chain.append_binary(algorithm_named(name), *operand)
                : chain.append_eltwise(algorithm_named(name), alpha, beta);
    }
    dnnl::primitive_attr result;
    result.set_post_ops(chain);
    result.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // the primitive's own would be shared between threads
    result.set_fpmath_mode(dnnl::fpmath_mode::strict);        // or an environment variable could lower the precision
    return result;
}

template <typename Describe>
std::shared_ptr<Primitive> described(const std::vector<PostOp>& post_ops, Describe describe) {
    const OneThread alone;
    try {
        return std::make_shared<Primitive>(describe(attributes(post_ops)), post_ops);
    } catch (const dnnl::error&) {
        return nullptr;
    }
}

}  // namespace

std::shared_ptr<Primitive> Primitive::convolution(const Desc& result, const Desc& source, const Desc& weights,
                                                  const std::optional<Desc>& bias, const std::vector<PostOp>& post_ops,
                                                  const Dims& strides, const Dims& gaps, const Dims& before,
                                                  const Dims& after) {
    return described(post_ops, [&](const dnnl::primitive_attr& attr) {
        return dnnl::convolution_forward::primitive_desc(
            engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, source, weights,
            bias.value_or(Desc()), result, strides, gaps, before, after, attr);
    });
}

std::shared_ptr<Primitive> Primitive::matmul(const Desc& result, const Desc& source, const Desc& weights,
                                             const std::optional<Desc>& bias, const std::vector<PostOp>& post_ops) {
    return described(post_ops, [&](const dnnl::primitive_attr& attr) {
        return dnnl::matmul::primitive_desc(engine(), source, weights, bias.value_or(Desc()), result, attr);
    });
}

std::shared_ptr<Primitive> Primitive::reorder(const Desc& result, const Desc& source) {
    return described({}, [&](const dnnl::primitive_attr& attr) {
        return dnnl::reorder::primitive_desc(engine(), source, engine(), result, attr);
    });
}

Primitive::Primitive(const dnnl::primitive_desc_base& description, const std::vector<PostOp>& post_ops)
    : description_(description) {
    arguments_.emplace_back(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc());
    for (int id : {DNNL_ARG_DST, DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS}) {
        const Desc desc = description.query_md(dnnl::query::exec_arg_md, id);
        if (!desc.is_zero()) arguments_.emplace_back(id, desc);
    }
    for (int position = 0; position < static_cast<int>(post_ops.size()); ++position) {
        if (const auto& operand = std::get<3>(post_ops[position])) {
            arguments_.emplace_back(DNNL_ARG_ATTR_MULTIPLE_POST_OP(position) | DNNL_ARG_SRC_1, *operand);
        }
    }
}

Primitive::~Primitive() { delete code_.load(); }

bool Primitive::create() {
    if (code_.load()) return false;
    const OneThread alone;
    auto code = std::make_unique<dnnl::primitive>(description_.get());
    dnnl::primitive* none = nullptr;
    if (code_.compare_exchange_strong(none, code.get())) code.release();
    return true;
}

struct Runner::Binding {
    dnnl::stream stream{engine()};
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> args;

    explicit Binding(const std::vector<std::pair<int, Desc>>& arguments) {
        for (const auto& [id, desc] : arguments) {
            memories.emplace_back(desc, engine(), nullptr);
            args.push_back({id, memories.back().get()});
        }
    }
};

Runner::~Runner() { delete idle_.load(); }

void Runner::run(void* const* data) {
    primitive_->create();
    std::unique_ptr<Binding> binding(idle_.exchange(nullptr));
    if (!binding) binding = std::make_unique<Binding>(primitive_->arguments_);
    for (size_t i = 0; i < binding->memories.size(); ++i) binding->memories[i].set_data_handle(data[i]);
    dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_->code_.load()->get(), binding->stream.get(),
                                                   static_cast<int>(binding->args.size()), binding->args.data()),
                            "could not run a primitive");
    binding.reset(idle_.exchange(binding.release()));
}

}  // namespace jitfuse
