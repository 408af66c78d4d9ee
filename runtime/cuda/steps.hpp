// The steps that run on the device: generated kernels, and calls of NVIDIA's libraries.
#pragma once

#include <string>
#include <vector>

#include "driver.hpp"

namespace jitfuse::cuda {

// How an operand becomes words of 8 bytes.
struct Parameter {
    enum class Kind : uint8_t {
        array,   // its address on the device
        size,    // the int64 that it holds on the host
        scalar,  // its address on the device, or else 0; and then its `bytes` on the host
    } kind;
    size_t bytes;
};

// It gets the words of its operands, and last the address of its workspace if it has one.
struct Step {
    virtual ~Step() = default;
    virtual void issue(const uint64_t* words, size_t count, Handle stream) const = 0;

    std::vector<Parameter> parameters;
    size_t workspace_bytes = 0;
};

class Module {
public:
    explicit Module(const std::string& ptx);
    Handle function(const std::string& name) const;

private:
    Owned<&Driver::cuModuleUnload> handle_;
};

// A kernel. Its first word is the number of blocks, and it takes the others.
class Launch : public Step {
public:
    Launch(std::shared_ptr<Module> module, const std::string& name, unsigned threads);
    void issue(const uint64_t* words, size_t count, Handle stream) const override;

private:
    std::shared_ptr<Module> module_;
    Handle function_;
    unsigned threads_;
};

// Calls C functions that take only integers and pointers, and give 0 for success.
class LibraryCalls : public Step {
public:
    enum class Source : uint8_t {
        constant,
        word,
        words_from,  // the address of the word of that number, which the later ones follow
        stored,      // what lies at that address, where an earlier call has left it
        stream,
    };
    struct Call {
        std::string name;
        uintptr_t address;
        std::vector<std::pair<Source, uint64_t>> arguments;
    };
    static constexpr size_t most_arguments = 20;

    explicit LibraryCalls(std::vector<Call> calls);
    void issue(const uint64_t* words, size_t count, Handle stream) const override;

private:
    std::vector<Call> calls_;
};

}  // namespace jitfuse::cuda
