// A single-threaded oneDNN primitive, with what it takes to run it from any number of threads at once.
#pragma once

#include <atomic>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

// These come from whichever OpenMP library oneDNN itself is linked with, so that there is never a second.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int count);

namespace jitfuse {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using PostOp = std::tuple<std::string, float, float, std::optional<Desc>>;  // name, alpha, beta, second operand

// While this lives, oneDNN plans for the calling thread alone, and starts no parallel region.
class OneThread {
public:
    OneThread() : callers_count_(omp_get_max_threads()) { omp_set_num_threads(1); }
    OneThread(const OneThread&) = delete;
    ~OneThread() { omp_set_num_threads(callers_count_); }

private:
    int callers_count_;
};

class Primitive {
public:
    // Each only describes the primitive, and gives null if oneDNN has no implementation.
    static std::shared_ptr<Primitive> convolution(const Desc& result, const Desc& source, const Desc& weights,
                                                  const std::optional<Desc>& bias, const std::vector<PostOp>& post_ops,
                                                  const Dims& strides, const Dims& gaps, const Dims& before,
                                                  const Dims& after);
    static std::shared_ptr<Primitive> matmul(const Desc& result, const Desc& source, const Desc& weights,
                                             const std::optional<Desc>& bias, const std::vector<PostOp>& post_ops);
    static std::shared_ptr<Primitive> reorder(const Desc& result, const Desc& source);

    Primitive(const dnnl::primitive_desc_base& description, const std::vector<PostOp>& post_ops);
    ~Primitive();

    std::string implementation() const { return description_.impl_info_str(); }
    Desc weights() const { return description_.weights_desc(); }
    size_t scratchpad_bytes() const { return description_.scratchpad_desc().get_size(); }
    size_t argument_count() const { return arguments_.size(); }

    // Generates the machine code. False if that had been done.
    bool create();

private:
    friend class Runner;

    dnnl::primitive_desc_base description_;
    std::vector<std::pair<int, Desc>> arguments_;
    std::atomic<dnnl::primitive*> code_{nullptr};  // not guarded by a lock, which a forked child could find held
};

// Runs a primitive for one task. It keeps a set of memory objects, as making them costs as much as a small product.
class Runner {
public:
    explicit Runner(std::shared_ptr<Primitive> primitive) : primitive_(std::move(primitive)) {}
    ~Runner();

    const Primitive& primitive() const { return *primitive_; }

    // Takes the scratchpad, result, source, weights, bias and post-ops' operands, as far as it has them.
    // The caller must hold a `OneThread`.
    void run(void* const* data);

private:
    struct Binding;

    std::shared_ptr<Primitive> primitive_;
    std::atomic<Binding*> idle_{nullptr};
};

}  // namespace jitfuse
