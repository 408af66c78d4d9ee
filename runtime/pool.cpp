#include "pool.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>

namespace jitfuse::pool {

namespace {

constexpr size_t page = 4096, huge_page = size_t{2} << 20;

// A sixteenth of the machine's memory, up to a gibibyte.
const size_t most_idle_bytes = std::min(size_t{1} << 30, size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 16);

// Lies just before the memory that is handed out. Idle blocks form a list, newest first.
struct Header {
    void* allocation;
    size_t capacity;
    Header* older;
};

std::mutex mutex;
Header* newest = nullptr;
size_t idle = 0;
PyObject* handler_capsule = nullptr;

Header* header_of(void* block) { return static_cast<Header*>(block) - 1; }

void* reuse(size_t bytes) {
    std::lock_guard lock(mutex);
    for (Header** link = &newest; *link; link = &(*link)->older) {
        Header* header = *link;
        if (header->capacity >= bytes && header->capacity - bytes <= bytes / 8) {
            *link = header->older;
            idle -= header->capacity;
            return header + 1;
        }
    }
    return nullptr;
}

void trim(size_t limit) {
    size_t count = 0;
    idle = 0;
    for (Header** link = &newest; Header* header = *link;) {
        if (idle + header->capacity <= limit && ++count <= 64) {
            idle += header->capacity;
            link = &header->older;
        } else {
            *link = header->older;
            std::free(header->allocation);
        }
    }
}

void* allocate(size_t bytes) {
    const size_t alignment = bytes >= 2 * huge_page ? huge_page : page;
    size_t space = bytes + alignment;
    void* allocation = space > bytes ? std::malloc(space + sizeof(Header)) : nullptr;
    if (!allocation) return nullptr;
    void* block = static_cast<Header*>(allocation) + 1;
    std::align(alignment, bytes, block, space);
#ifdef MADV_HUGEPAGE
    if (alignment == huge_page) madvise(block, bytes, MADV_HUGEPAGE);
#endif
    new (header_of(block)) Header{allocation, bytes, nullptr};
    return block;
}

PyDataMem_Handler handler = {
    "jitfuse",
    1,
    {
        nullptr,
        [](void*, size_t bytes) { return take(bytes); },
        [](void*, size_t count, size_t size) {
            void* block = take(count * size);
            return block ? std::memset(block, 0, count * size) : nullptr;
        },
        [](void*, void* old, size_t bytes) {
            void* block = take(bytes);
            if (block && old) {
                std::memcpy(block, old, std::min(bytes, header_of(old)->capacity));
                give_back(old);
            }
            return block;
        },
        [](void*, void* block, size_t) { give_back(block); },
    },
};

}  // namespace

void* take(size_t bytes) noexcept {
    if (void* block = reuse(bytes)) return block;
    if (void* block = allocate(bytes)) return block;
    std::lock_guard lock(mutex);
    trim(0);
    return allocate(bytes);
}

void give_back(void* block) noexcept {
    if (!block) return;
    std::lock_guard lock(mutex);
    header_of(block)->older = newest;
    newest = header_of(block);
    trim(most_idle_bytes);
}

size_t idle_bytes() {
    std::lock_guard lock(mutex);
    return idle;
}

void start() {
    handler_capsule = checked(PyCapsule_New(&handler, "mem_handler", nullptr));
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
}

py::object new_array(const Layout& layout) {
    if (layout.bytes() < smallest_block) return layout.array();
    struct Installed {
        py::object previous = own(PyDataMem_SetHandler(handler_capsule));
        ~Installed() { Py_XDECREF(PyDataMem_SetHandler(previous.ptr())); }
    } installed;
    return layout.array();
}

}  // namespace jitfuse::pool
