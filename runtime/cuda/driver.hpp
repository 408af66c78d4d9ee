// NVIDIA's driver, which is loaded when it is first needed. Its few functions are declared here, so no toolkit is needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace jitfuse::cuda {

using Address = uint64_t;  // in the device's memory
using Handle = void*;      // a context, module, function, stream, event, graph or pool

// All work goes to the legacy default stream, which is also the default of CuPy and PyTorch.
inline const Handle main_stream = reinterpret_cast<Handle>(1);

struct PoolProperties {
    int allocation_type, handle_types, location_type, location;
    char reserved[72];
};

#define JITFUSE_DRIVER(X) \
    X(cuInit, unsigned) \
    X(cuDriverGetVersion, int*) \
    X(cuGetErrorString, int, const char**) \
    X(cuDeviceGet, int*, int) \
    X(cuDeviceGetName, char*, int, int) \
    X(cuDeviceGetAttribute, int*, int, int) \
    X(cuDeviceTotalMem_v2, size_t*, int) \
    X(cuDevicePrimaryCtxRetain, Handle*, int) \
    X(cuCtxGetCurrent, Handle*) \
    X(cuCtxPushCurrent_v2, Handle) \
    X(cuCtxPopCurrent_v2, Handle*) \
    X(cuMemPoolCreate, Handle*, const PoolProperties*) \
    X(cuMemPoolSetAttribute, Handle, int, void*) \
    X(cuMemPoolTrimTo, Handle, size_t) \
    X(cuMemAllocFromPoolAsync, Address*, size_t, Handle, Handle) \
    X(cuMemFreeAsync, Address, Handle) \
    X(cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Handle) \
    X(cuMemcpyDtoH_v2, void*, Address, size_t) \
    X(cuMemcpyDtoHAsync_v2, void*, Address, size_t, Handle) \
    X(cuMemHostAlloc, void**, size_t, unsigned) \
    X(cuMemcpyDtoDAsync_v2, Address, Address, size_t, Handle) \
    X(cuModuleLoadDataEx, Handle*, const void*, unsigned, int*, void**) \
    X(cuModuleUnload, Handle) \
    X(cuModuleGetFunction, Handle*, Handle, const char*) \
    X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**) \
    X(cuStreamCreate, Handle*, unsigned) \
    X(cuStreamSynchronize, Handle) \
    X(cuStreamWaitEvent, Handle, Handle, unsigned) \
    X(cuStreamBeginCapture_v2, Handle, int) \
    X(cuStreamEndCapture, Handle, Handle*) \
    X(cuEventCreate, Handle*, unsigned) \
    X(cuEventRecord, Handle, Handle) \
    X(cuEventSynchronize, Handle) \
    X(cuEventDestroy_v2, Handle) \
    X(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long) \
    X(cuGraphLaunch, Handle, Handle) \
    X(cuGraphDestroy, Handle) \
    X(cuGraphExecDestroy, Handle)

struct Driver {
#define JITFUSE_MEMBER(name, ...) int (*name)(__VA_ARGS__);
    JITFUSE_DRIVER(JITFUSE_MEMBER)
    int device;  // the first that CUDA_VISIBLE_DEVICES leaves
    size_t total_bytes;
    Handle context, pool, capture_stream;
};

// Starts the driver if need be. Throws an error that says what is missing, or that this process is a fork.
const Driver& driver();
// Throws `std::bad_alloc` if the status says that memory has run out, and another error for any other failure.
void check(int status, const char* function);
#define JITFUSE_CUDA(name, ...) ::jitfuse::cuda::check(::jitfuse::cuda::driver().name(__VA_ARGS__), #name)

// Makes the device's context this thread's for a while.
class InContext {
public:
    InContext();
    ~InContext();
    InContext(const InContext&) = delete;

private:
    bool has_pushed_;
};

// False in a child of the process that started the driver, which must leave all that it has inherited alone.
bool is_usable();

// Gives a handle back to the driver.
template <int (*Driver::*destroy)(Handle)>
struct Destroy {
    void operator()(Handle handle) const {
        if (!is_usable()) return;
        const InContext context;
        (driver().*destroy)(handle);
    }
};

template <int (*Driver::*destroy)(Handle)>
using Owned = std::unique_ptr<void, Destroy<destroy>>;

// Waits for the main stream, and gives the driver back what the pool keeps for later blocks.
void release_idle_memory();

// Memory on the device, aligned to 256 bytes. It is taken and given back in the order of the main stream.
class Block {
public:
    explicit Block(size_t bytes);
    ~Block();
    Block(const Block&) = delete;
    Address address() const { return address_; }

private:
    Address address_ = 0;
};

}  // namespace jitfuse::cuda
