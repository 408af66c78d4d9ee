#include "driver.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "../os/os.hpp"

namespace jitfuse::cuda {

namespace {

constexpr int out_of_memory = 2, not_initialised = 3, no_device = 100;
constexpr int oldest_version = 12000;
constexpr size_t kept_share = 4;  // the pool keeps one such part of the device's memory when it is idle
constexpr char after_fork[] =
    "CUDA cannot be used in a process that was forked after it had started; use multiprocessing's \"spawn\" start method";

bool is_forked = false;

// NVIDIA's failure to allocate reaches Python as a MemoryError with this text.
struct OutOfMemory : std::bad_alloc {
    const char* what() const noexcept override { return "the GPU is out of memory"; }
};

[[noreturn]] void fail(const std::string& what) { throw std::runtime_error("device=\"cuda\" " + what); }

void check_with(const Driver& loaded, int status, const char* function) {
    if (!status) return;
    if (status == out_of_memory) throw OutOfMemory();
    const char* text = nullptr;
    loaded.cuGetErrorString(status, &text);
    fail(std::string("failed in ") + function + ": " + (text ? text : std::to_string(status)));
}

Driver loaded() {
    const os::Library library("libcuda.so.1");
    if (!library) fail("needs NVIDIA's driver, which could not be loaded: " + library.error());
    Driver found{};
#define JITFUSE_FIND(name, ...) \
    if (!library.find(#name, found.name)) fail("needs NVIDIA's driver for CUDA 12 or later, and this one lacks " #name);
    JITFUSE_DRIVER(JITFUSE_FIND)
    return found;
}

Driver started() {
    Driver made = loaded();
#define JITFUSE_START(name, ...) check_with(made, made.name(__VA_ARGS__), #name)
    const int status = made.cuInit(0);
    if (status == no_device) fail("needs an NVIDIA GPU, and the driver finds none");
    if (status == not_initialised) throw std::runtime_error(after_fork);
    check_with(made, status, "cuInit");
    int version;
    JITFUSE_START(cuDriverGetVersion, &version);
    if (version < oldest_version) fail("needs NVIDIA's driver for CUDA 12 or later, not " + std::to_string(version / 1000));
    JITFUSE_START(cuDeviceGet, &made.device, 0);
    JITFUSE_START(cuDevicePrimaryCtxRetain, &made.context, made.device);
    JITFUSE_START(cuCtxPushCurrent_v2, made.context);

    constexpr int pinned = 1, on_a_device = 1, release_threshold = 4, non_blocking = 1;
    const PoolProperties properties{pinned, 0, on_a_device, made.device, {}};
    JITFUSE_START(cuDeviceTotalMem_v2, &made.total_bytes, made.device);
    uint64_t kept = made.total_bytes / kept_share;
    JITFUSE_START(cuMemPoolCreate, &made.pool, &properties);
    JITFUSE_START(cuMemPoolSetAttribute, made.pool, release_threshold, &kept);
    JITFUSE_START(cuStreamCreate, &made.capture_stream, non_blocking);
    Handle popped;
    JITFUSE_START(cuCtxPopCurrent_v2, &popped);
    os::at_fork(nullptr, nullptr, [] { is_forked = true; });
    return made;
}

}  // namespace

bool is_usable() { return !is_forked; }

const Driver& driver() {
    if (is_forked) throw std::runtime_error(after_fork);
    static const Driver running = started();
    return running;
}

void check(int status, const char* function) {
    if (status) check_with(driver(), status, function);
}

InContext::InContext() {
    const Driver& cuda = driver();
    Handle current = nullptr;
    cuda.cuCtxGetCurrent(&current);
    has_pushed_ = current != cuda.context && !cuda.cuCtxPushCurrent_v2(cuda.context);
}

InContext::~InContext() {
    Handle popped;
    if (has_pushed_ && is_usable()) driver().cuCtxPopCurrent_v2(&popped);
}

void release_idle_memory() {
    const InContext context;
    JITFUSE_CUDA(cuStreamSynchronize, main_stream);
    JITFUSE_CUDA(cuMemPoolTrimTo, driver().pool, 0);
}

Block::Block(size_t bytes) {
    const InContext context;
    const Driver& cuda = driver();
    const auto take = [&] { return cuda.cuMemAllocFromPoolAsync(&address_, std::max<size_t>(bytes, 1), cuda.pool, main_stream); };
    if (bytes > cuda.total_bytes) throw OutOfMemory();  // a try would take all memory from other processes for a while
    int status = 0;
    for (int tries = 0; tries < 2; ++tries) {
        if (!(status = take())) return;
        release_idle_memory();
    }
    check(status, "cuMemAllocFromPoolAsync");
}

Block::~Block() {
    if (!is_usable()) return;
    const InContext context;
    driver().cuMemFreeAsync(address_, main_stream);
}

}  // namespace jitfuse::cuda
