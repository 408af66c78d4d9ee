#include "steps.hpp"

#include <array>
#include <stdexcept>
#include <tuple>

#include "../python.hpp"

namespace jitfuse::cuda {

Module::Module(const std::string& ptx) {
    const InContext context;
    constexpr int error_log = 5, error_log_bytes = 6;
    char log[1024] = {};
    int options[] = {error_log, error_log_bytes};
    void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};
    Handle loaded;
    const int status = driver().cuModuleLoadDataEx(&loaded, ptx.c_str(), 2, options, values);
    if (status && *log) throw std::runtime_error(std::string("NVIDIA's driver refused a kernel: ") + log);
    check(status, "cuModuleLoadDataEx");
    handle_.reset(loaded);
}

Handle Module::function(const std::string& name) const {
    const InContext context;
    Handle found;
    JITFUSE_CUDA(cuModuleGetFunction, &found, handle_.get(), name.c_str());
    return found;
}

Launch::Launch(std::shared_ptr<Module> module, const std::string& name, unsigned threads)
    : module_(std::move(module)), function_(module_->function(name)), threads_(threads) {}

void Launch::issue(const uint64_t* words, size_t count, Handle stream) const {
    if (static_cast<int64_t>(words[0]) <= 0) return;
    if (words[0] > INT32_MAX) throw std::runtime_error("an array has too many items for one kernel");
    Scratch<void*, 64> arguments(count);
    for (size_t i = 1; i < count; ++i) arguments[i - 1] = const_cast<uint64_t*>(words + i);
    JITFUSE_CUDA(cuLaunchKernel, function_, words[0], 1, 1, threads_, 1, 1, 0, stream, arguments.data(), nullptr);
}

LibraryCalls::LibraryCalls(std::vector<Call> calls) : calls_(std::move(calls)) {
    for (const Call& call : calls_) {
        if (call.arguments.size() > most_arguments) throw std::invalid_argument(call.name + " has too many arguments");
    }
}

// The caller clears the stack on every platform that has CUDA, so a function may be given more arguments than it takes.
void LibraryCalls::issue(const uint64_t* words, size_t, Handle stream) const {
    for (const Call& call : calls_) {
        std::array<uint64_t, most_arguments> values{};
        uint64_t* next = values.data();
        for (const auto& [source, value] : call.arguments) {
            switch (source) {
                case Source::constant: *next++ = value; break;
                case Source::word: *next++ = words[value]; break;
                case Source::words_from: *next++ = reinterpret_cast<uint64_t>(words + value); break;
                case Source::stored: *next++ = *reinterpret_cast<const uint64_t*>(value); break;
                case Source::stream: *next++ = reinterpret_cast<uint64_t>(stream); break;
            }
        }
        const auto invoke = [&](auto... each) { return reinterpret_cast<int (*)(decltype(each)...)>(call.address)(each...); };
        if (const int status = std::apply(invoke, values)) {
            throw std::runtime_error(call.name + " failed with status " + std::to_string(status));
        }
    }
}

}  // namespace jitfuse::cuda
