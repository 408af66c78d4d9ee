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

}  // namespace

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
