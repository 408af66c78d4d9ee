// Stands in for NVIDIA's driver, so that plans for a GPU run where there is none. simulator.py compiles each kernel for
// the CPU, and its "PTX" is then an address. The threads of a block are fibres, which take turns at every exchange.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

namespace {

using Handle = void*;
using Work = std::vector<std::function<void()>>;

struct Kernel {
    void (*run)(const uint64_t*);
    size_t words;
    int has_teams;
};

constexpr size_t page = 4096, stack_bytes = 64 << 10, most_threads = 1024;
constexpr int out_of_memory = 2;

std::recursive_mutex lock;
std::map<uint64_t, size_t> blocks;
size_t used_bytes = 0, limit = size_t{1} << 32;
Work* capture = nullptr;
int thread = 0, block = 0;

struct Fibre {
    void* resume[5];
    uint32_t offered[2];
    int exchanges;
    bool has_started;
} fibres[most_threads];
void* scheduler[5];
const Kernel* running;
const uint64_t* running_words;
unsigned finished;

[[gnu::noinline]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void give_way() {
    if (!__builtin_setjmp(fibres[thread].resume)) jump(scheduler);
}

void fibre_main() {
    while (true) {
        running->run(running_words);
        ++finished;
        give_way();
    }
}

[[gnu::noinline]] void resume() {
    if (__builtin_setjmp(scheduler)) return;
    if (fibres[thread].has_started) jump(fibres[thread].resume);
    fibres[thread].has_started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {std::malloc(stack_bytes), 0, stack_bytes};
    makecontext(&context, fibre_main, 0);
    setcontext(&context);
}

// Blocks and threads run last first, which shows work that depends on the order of a CPU's loop.
void run(const Kernel& kernel, int grid, int threads, const uint64_t* words) {
    running = &kernel;
    running_words = words;
    for (block = grid - 1; block >= 0; --block) {
        if (!kernel.has_teams) {
            for (thread = threads - 1; thread >= 0; --thread) kernel.run(words);
            continue;
        }
        for (Fibre& fibre : fibres) fibre.exchanges = 0;
        for (finished = 0; !finished;) {
            for (thread = threads - 1; thread >= 0; --thread) resume();
        }
        if (finished != static_cast<unsigned>(threads)) std::abort();  // they did not all reach an exchange
    }
}

size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

int give(Handle* handle) {
    *handle = &lock;
    return 0;
}

}  // namespace

extern "C" {

int simulated_thread() { return thread; }
int simulated_block() { return block; }
void simulated_barrier(int) { give_way(); }

uint32_t simulated_exchange(int, uint32_t value, int distance, int) {
    const int slot = fibres[thread].exchanges++ % 2;
    fibres[thread].offered[slot] = value;
    give_way();
    return fibres[thread ^ distance].offered[slot];
}

// Puts a stand-in for a library's call on the stream.
int simulated_enqueue(void (**function)(const uint64_t*), const uint64_t* given, size_t count) {
    const auto call = [function, words = std::vector(given, given + count)] { (*function)(words.data()); };
    if (capture) capture->push_back(call);
    else call();
    return 0;
}

size_t simulated_used_bytes() { return used_bytes; }
void simulated_set_limit(size_t bytes) { limit = bytes; }

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorString(int, const char** text) { return *text = "a simulated failure", 0; }
int cuDeviceGet(int* device, int) { return *device = 0; }
// The name is in a plan's key, so no other process takes this one's addresses from the disk.
int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "simulated GPU %d", getpid()), 0; }
int cuDeviceGetAttribute(int* value, int which, int) { return *value = which == 76 ? 0 : 9, 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = limit, 0; }
int cuDevicePrimaryCtxRetain(Handle* context, int) { return give(context); }
int cuCtxGetCurrent(Handle* context) { return give(context); }
int cuCtxPushCurrent_v2(Handle) { return 0; }
int cuCtxPopCurrent_v2(Handle*) { return 0; }
int cuMemPoolCreate(Handle* pool, const void*) { return give(pool); }
int cuMemPoolSetAttribute(Handle, int, void*) { return 0; }
int cuMemPoolTrimTo(Handle, size_t) { return 0; }

// A block is filled with rubbish, and ends at a page that cannot be touched.
int cuMemAllocFromPoolAsync(uint64_t* address, size_t bytes, Handle, Handle) {
    const std::lock_guard guard(lock);
    bytes = rounded(bytes, 256);
    if (used_bytes + bytes > limit) return out_of_memory;
    const size_t mapped = rounded(bytes, page);
    char* const start = static_cast<char*>(mmap(nullptr, mapped + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (start == MAP_FAILED) return out_of_memory;
    mprotect(start + mapped, page, PROT_NONE);
    std::memset(start, 0xA5, bytes < (64 << 20) ? mapped : page);
    blocks[*address = reinterpret_cast<uint64_t>(start + mapped - bytes)] = bytes;
    used_bytes += bytes;
    return 0;
}

int cuMemFreeAsync(uint64_t address, Handle) {
    const std::lock_guard guard(lock);
    const size_t bytes = blocks.extract(address).mapped();
    used_bytes -= bytes;
    return munmap(reinterpret_cast<void*>(address / page * page), rounded(bytes, page) + page);
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Handle) { return std::memcpy(to, from, bytes), 0; }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) { return std::memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Handle) { return std::memcpy(to, from, bytes), 0; }
int cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return !(*memory = std::malloc(bytes)); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Handle) { return std::memcpy(to, from, bytes), 0; }

int cuModuleLoadDataEx(Handle* module, const char* text, unsigned, int*, void**) {
    Kernel* const kernel = new Kernel;
    *module = kernel;
    return std::sscanf(text, "%p %zu %d", reinterpret_cast<void**>(&kernel->run), &kernel->words, &kernel->has_teams) != 3;
}

int cuModuleUnload(Kernel* kernel) { return delete kernel, 0; }
int cuModuleGetFunction(Handle* function, Handle module, const char*) { return *function = module, 0; }

int cuLaunchKernel(const Kernel* kernel, unsigned grid, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                   Handle, uint64_t** arguments, void**) {
    const std::lock_guard guard(lock);
    std::vector<uint64_t> words;
    for (size_t i = 0; i < kernel->words; ++i) words.push_back(*arguments[i]);
    const auto launch = [=] { run(*kernel, grid, threads, words.data()); };
    if (capture) capture->push_back(launch);
    else launch();
    return 0;
}

int cuStreamCreate(Handle* stream, unsigned) { return give(stream); }
int cuStreamSynchronize(Handle) { return 0; }
int cuStreamWaitEvent(Handle, Handle, unsigned) { return 0; }
int cuStreamBeginCapture_v2(Handle, int) { return capture = new Work, 0; }
int cuStreamEndCapture(Handle, Work** graph) { return *graph = capture, capture = nullptr, 0; }
int cuEventCreate(Handle* event, unsigned) { return give(event); }
int cuEventRecord(Handle, Handle) { return 0; }
int cuEventSynchronize(Handle) { return 0; }
int cuEventDestroy_v2(Handle) { return 0; }
int cuGraphInstantiateWithFlags(Work** executable, const Work* graph, unsigned long long) { return *executable = new Work(*graph), 0; }
int cuGraphDestroy(Work* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Work* executable) { return delete executable, 0; }

int cuGraphLaunch(const Work* executable, Handle) {
    const std::lock_guard guard(lock);
    for (const auto& launch : *executable) launch();
    return 0;
}

}  // extern "C"
