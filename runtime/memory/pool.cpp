#include "pool.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <new>
#include <utility>

#include "../os/os.hpp"

namespace jitfuse::pool {

namespace {

constexpr size_t page = 4096, huge_page = size_t{2} << 20;

// A sixteenth of the machine's memory, up to a gibibyte.
const size_t most_idle_bytes = std::min(size_t{1} << 30, os::physical_bytes() / 16);

// Lies just before the memory that is handed out. Idle blocks form a list, newest first.
struct Header {
    void* allocation;
    size_t capacity;
    Header* older;
    uint64_t idle_since;  // in the sweeper's ticks
};

std::mutex& mutex = *new std::mutex;  // never destroyed, as the sweeper may be running at exit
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

// Frees a list of blocks. `free` alone would keep the pages of any that lie in the middle of its heap.
void release(Header* header) {
    while (header) {
        const Header block = *header;
        os::discard_pages(header + 1, block.capacity);
        std::free(block.allocation);
        header = block.older;
    }
}

// A thread that releases old blocks, and lives only while some are idle. The pool's mutex guards its state.
class Sweeper {
public:
    uint64_t now() const { return ticks_; }

    void start() {
        if (is_running_ || is_paused_) return;
        if (has_thread_) thread_.join();
        const auto run = [](void* self) { static_cast<Sweeper*>(self)->run(); };
        has_thread_ = is_running_ = thread_.start_in_background(run, this, 0, "jitfuse-pool");
    }

    // Takes the mutex and ends the thread, of which Python would warn at a fork. Idle blocks go too: after a fork, each
    // of their pages would fault anyway.
    void pause() {
        pausing_.lock();
        mutex.lock();
        is_paused_ = true;
        if (std::exchange(has_thread_, false)) {
            mutex.unlock();
            wake_.notify_one();
            thread_.join();
            mutex.lock();
        }
        release(take_older_than(UINT64_MAX));
    }

    void resume() {
        is_paused_ = false;
        mutex.unlock();
        pausing_.unlock();
    }

private:
    static constexpr std::chrono::seconds tick{1};
    static constexpr uint64_t ticks_kept = 2;

    static Header* take_older_than(uint64_t time) {
        Header** link = &newest;
        for (idle = 0; *link && (*link)->idle_since >= time; link = &(*link)->older) idle += (*link)->capacity;
        return std::exchange(*link, nullptr);
    }

    void run() {
        std::unique_lock lock(mutex);
        while (!wake_.wait_for(lock, tick, [this] { return is_paused_; })) {
            Header* const old = take_older_than(++ticks_ - ticks_kept);
            lock.unlock();
            release(old);
            lock.lock();
            if (!newest) break;
        }
        is_running_ = false;
    }

    std::mutex pausing_;  // for two threads that fork at once
    std::condition_variable wake_;
    os::Thread thread_;
    uint64_t ticks_ = ticks_kept;
    bool has_thread_ = false;  // that is not yet joined
    bool is_running_ = false, is_paused_ = false;
};

// Never destroyed, as its thread may be running at exit.
Sweeper& sweeper = *new Sweeper;

void* allocate(size_t bytes) {
    const size_t alignment = bytes >= 2 * huge_page ? huge_page : page;
    size_t space = bytes + alignment;
    void* allocation = bytes <= PTRDIFF_MAX ? std::malloc(space + sizeof(Header)) : nullptr;
    if (!allocation) return nullptr;
    void* block = static_cast<Header*>(allocation) + 1;
    std::align(alignment, bytes, block, space);
    if (alignment == huge_page) os::prefer_huge_pages(block, bytes);
    new (header_of(block)) Header{allocation, bytes, nullptr, 0};
    return block;
}

PyDataMem_Handler handler = {
    "jitfuse",
    1,
    {
        nullptr,
        [](void*, size_t bytes) { return take(bytes); },
        [](void*, size_t count, size_t size) {
            size_t bytes = 0;
            void* block = __builtin_mul_overflow(count, size, &bytes) ? nullptr : take(bytes);
            return block ? std::memset(block, 0, bytes) : nullptr;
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
    header_of(block)->idle_since = sweeper.now();
    newest = header_of(block);
    trim(most_idle_bytes);
    sweeper.start();
}

size_t idle_bytes() {
    std::lock_guard lock(mutex);
    return idle;
}

void start() {
    handler_capsule = checked(PyCapsule_New(&handler, "mem_handler", nullptr));
    os::at_fork([] { sweeper.pause(); }, [] { sweeper.resume(); }, [] { sweeper.resume(); });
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
