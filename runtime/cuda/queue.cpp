#include "queue.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

namespace jitfuse::cuda {

namespace {

constexpr size_t fewest_captured_steps = 4, most_graphs = 64, most_seen = 4096;
constexpr size_t free_captures = 16, replays_per_capture = 8;
constexpr size_t steps_per_batch = 48;
constexpr size_t turns_per_cycle = 6;  // after which two or three buffers that trade places are back where they were

// A library's handle, and the stream on which graphs are captured, serve one thread at a time.
std::mutex issuing;

void issue(const Batch& batch, Handle stream) {
    for (size_t at = 0; at < batch.size(); at += 2 + batch[at + 1]) {
        reinterpret_cast<const Step*>(batch[at])->issue(batch.data() + at + 2, batch[at + 1], stream);
    }
}

}  // namespace

bool Graphs::is_worth_capturing(const Batch& batch) {
    if (counts_.graphs >= free_captures + counts_.replays / replays_per_capture) return false;
    if (seen_.size() == most_seen) seen_.clear();
    const std::string_view bytes(reinterpret_cast<const char*>(batch.data()), batch.size() * sizeof batch[0]);
    return !seen_.insert(std::hash<std::string_view>()(bytes)).second;
}

// Gives null if the batch cannot be captured, as when a library allocates. It then runs as it is.
Graphs::Graph* Graphs::capture(const Batch& batch) {
    constexpr int relaxed = 2;
    const Driver& cuda = driver();
    ++counts_.graphs;
    JITFUSE_CUDA(cuStreamBeginCapture_v2, cuda.capture_stream, relaxed);
    bool is_whole = true;
    try {
        issue(batch, cuda.capture_stream);
    } catch (const std::exception&) {
        is_whole = false;
    }
    Handle captured = nullptr, executable = nullptr;
    const int status = cuda.cuStreamEndCapture(cuda.capture_stream, &captured);
    const Owned<&Driver::cuGraphDestroy> graph(captured);
    if (status || !is_whole || cuda.cuGraphInstantiateWithFlags(&executable, captured, 0)) return nullptr;
    if (graphs_.size() == most_graphs) {
        const auto is_older = [](const auto& a, const auto& b) { return a.second.last_replay < b.second.last_replay; };
        graphs_.erase(std::min_element(graphs_.begin(), graphs_.end(), is_older));
    }
    Graph& kept = graphs_[batch];
    kept.handle.reset(executable);
    return &kept;
}

void Graphs::run(const Batch& batch, size_t steps) {
    const std::lock_guard lock(issuing);
    Graph* graph = nullptr;
    if (steps >= fewest_captured_steps) {
        const auto found = graphs_.find(batch);
        graph = found != graphs_.end() ? &found->second : is_worth_capturing(batch) ? capture(batch) : nullptr;
    }
    if (!graph) {
        counts_.launches += steps;
        return issue(batch, main_stream);
    }
    graph->last_replay = ++counts_.replays;
    JITFUSE_CUDA(cuGraphLaunch, graph->handle.get(), main_stream);
}

Counts Graphs::counts() const {
    const std::lock_guard lock(issuing);
    return counts_;
}

void Queue::add(const Step& step, const std::vector<uint64_t>& words) {
    if (step.workspace_bytes > workspace_bytes_) {
        workspaces_.push_back(std::make_unique<Block>(step.workspace_bytes));
        workspace_bytes_ = step.workspace_bytes;
    }
    batch_.insert(batch_.end(), {reinterpret_cast<uint64_t>(&step), words.size() + bool(step.workspace_bytes)});
    batch_.insert(batch_.end(), words.begin(), words.end());
    if (step.workspace_bytes) batch_.push_back(workspaces_.back()->address());
    ++steps_;
}

void Queue::flush() {
    turns_ = 0;
    if (steps_) graphs_.run(std::exchange(batch_, {}), std::exchange(steps_, 0));
}

void Queue::end_turn() {
    if (++turns_ % turns_per_cycle || steps_ < steps_per_batch) return;
    flush();
    auto& event = events_[paced_++ % events_.size()];
    if (event) {
        JITFUSE_CUDA(cuEventSynchronize, event.get());
    } else {
        constexpr unsigned untimed = 2;
        Handle made;
        JITFUSE_CUDA(cuEventCreate, &made, untimed);
        event.reset(made);
    }
    JITFUSE_CUDA(cuEventRecord, event.get(), main_stream);
}

}  // namespace jitfuse::cuda
