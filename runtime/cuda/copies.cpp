#include "copies.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace jitfuse::cuda {

namespace {

constexpr size_t piece_bytes = 2 << 20, least_staged_bytes = 4 * piece_bytes, most_stages = 8;

// Pinned memory for one piece, and the event after the device's latest use of it. It lasts as long as the process.
struct Stage {
    void* memory = nullptr;
    Handle event = nullptr;

    void prepare() {
        constexpr unsigned untimed = 2;
        if (!memory) JITFUSE_CUDA(cuMemHostAlloc, &memory, piece_bytes, 0);
        if (!event) JITFUSE_CUDA(cuEventCreate, &event, untimed);
    }
    void mark() const { JITFUSE_CUDA(cuEventRecord, event, main_stream); }
    void wait() const { JITFUSE_CUDA(cuEventSynchronize, event); }
};

std::mutex staging;
Stage stages[most_stages];

// Calls `copy(stage, offset, bytes)` for each piece, on a thread for each stage.
template <typename Copy>
void in_pieces(size_t bytes, const Copy& copy) {
    const std::lock_guard lock(staging);
    std::atomic<size_t> next{0};
    const auto work = [&](Stage* stage) {
        const InContext context;
        stage->prepare();
        for (size_t at; (at = next.fetch_add(piece_bytes)) < bytes;) copy(*stage, at, std::min(piece_bytes, bytes - at));
    };
    const size_t threads = std::min({most_stages, bytes / (2 * piece_bytes), size_t{std::thread::hardware_concurrency()}});
    std::vector<std::future<void>> helpers;
    for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async | std::launch::deferred, work, stages + i));
    work(stages);
    for (std::future<void>& helper : helpers) helper.get();
}

template <typename Word>
void store_changed_words(char* to, const char* now, const char* original, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(Word)) {
        if (std::memcmp(now + at, original + at, sizeof(Word))) std::memcpy(to + at, now + at, sizeof(Word));
    }
}

// The items are aligned, so none shares a word with another.
void store_changes(char* to, const char* now, const char* original, size_t bytes, size_t itemsize) {
    const auto store = itemsize % 8 == 0 ? store_changed_words<uint64_t> : itemsize == 4 ? store_changed_words<uint32_t> : store_changed_words<uint8_t>;
    store(to, now, original, bytes);
}

}  // namespace

void download_changes(char* to, Address from, Address original, size_t bytes, size_t itemsize) {
    if (bytes < piece_bytes) {
        const std::unique_ptr<char[]> both(new char[2 * bytes]);
        download_bytes(both.get(), from, bytes);
        download_bytes(both.get() + bytes, original, bytes);
        return store_changes(to, both.get(), both.get() + bytes, bytes, itemsize);
    }
    in_pieces(2 * bytes, [&](const Stage& stage, size_t at, size_t size) {
        char *const now = static_cast<char*>(stage.memory), *const before = now + size / 2;
        JITFUSE_CUDA(cuMemcpyDtoHAsync_v2, now, from + at / 2, size / 2, main_stream);
        JITFUSE_CUDA(cuMemcpyDtoHAsync_v2, before, original + at / 2, size / 2, main_stream);
        stage.mark();
        stage.wait();
        store_changes(to + at / 2, now, before, size / 2, itemsize);
    });
}

void upload_bytes(Address to, const void* from, size_t bytes) {
    if (bytes < least_staged_bytes) return JITFUSE_CUDA(cuMemcpyHtoDAsync_v2, to, from, bytes, main_stream);
    in_pieces(bytes, [&](const Stage& stage, size_t at, size_t size) {
        stage.wait();
        std::memcpy(stage.memory, static_cast<const char*>(from) + at, size);
        JITFUSE_CUDA(cuMemcpyHtoDAsync_v2, to + at, stage.memory, size, main_stream);
        stage.mark();
    });
}

void download_bytes(void* to, Address from, size_t bytes) {
    if (bytes < least_staged_bytes) return JITFUSE_CUDA(cuMemcpyDtoH_v2, to, from, bytes);
    in_pieces(bytes, [&](const Stage& stage, size_t at, size_t size) {
        JITFUSE_CUDA(cuMemcpyDtoHAsync_v2, stage.memory, from + at, size, main_stream);
        stage.mark();
        stage.wait();
        std::memcpy(static_cast<char*>(to) + at, stage.memory, size);
    });
}

}  // namespace jitfuse::cuda
