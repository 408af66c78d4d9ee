// A oneDNN primitive, with what it takes to run it from any number of threads at once.
#pragma once

#include <atomic>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace jitfuse {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using PostOp = std::tuple<std::string, float, float, std::optional<Desc>>;  // name, alpha, beta, second operand

class Primitive {
public:
    // Each only describes the primitive, and gives null if oneDNN has no implementation.
    static std::shared_ptr<Primitive> convolution(const Desc& result, const Desc& source, const Desc& weights,
                                                  const std::optional<Desc>& bias, const std::vector<PostOp>& post_ops,
                                                  int threads, const Dims& strides, const Dims& gaps,
                                                  const Dims& before, const Dims& after);
    static std::shared_ptr<Primitive> matmul(const Desc& result, const Desc& source, const Desc& weights,
                                             const std::optional<Desc>& bias, const std::vector<PostOp>& post_ops,
                                             int threads);
    static std::shared_ptr<Primitive> reorder(const Desc& result, const Desc& source, int threads);

    Primitive(const dnnl::primitive_desc_base& description, const std::vector<PostOp>& post_ops, int threads);
    ~Primitive();

    std::string implementation() const { return description_.impl_info_str(); }
    Desc weights() const { return description_.weights_desc(); }
    size_t scratchpad_bytes() const { return description_.scratchpad_desc().get_size(); }
    size_t argument_count() const { return arguments_.size(); }
    int threads() const { return threads_; }

    // Generates the machine code. False if that had been done.
    bool create();

    // Takes the scratchpad, result, source, weights, bias and post-ops' operands, as far as it has them.
    // The caller must hold an `ExactTeam` of `threads()`: with fewer, oneDNN leaves part of the result unwritten.
    void run(void* const* data);

private:
    struct Binding;

    dnnl::primitive_desc_base description_;
    std::vector<std::pair<int, Desc>> arguments_;
    int threads_;
    // Neither is guarded by a lock, which a forked child could find held.
    std::atomic<dnnl::primitive*> code_{nullptr};
    std::atomic<Binding*> idle_{nullptr};
};

}  // namespace jitfuse
