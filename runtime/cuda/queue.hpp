// Steps wait in a batch until something needs their results. A batch that has been seen before, with the very same
// addresses and numbers, is replayed as a CUDA graph. That covers time loops and repeated calls alike.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <unordered_set>

#include "steps.hpp"

namespace jitfuse::cuda {

using Batch = std::vector<uint64_t>;  // for each step its address, the number of its words, and those words

struct Counts {
    size_t launches = 0, graphs = 0, replays = 0;
};

// The graphs of one plan.
class Graphs {
public:
    void run(const Batch& batch, size_t steps);
    Counts counts() const;

private:
    struct Graph {
        Owned<&Driver::cuGraphExecDestroy> handle;
        size_t last_replay;
    };
    bool is_worth_capturing(const Batch& batch);
    Graph* capture(const Batch& batch);

    std::map<Batch, Graph> graphs_;
    std::unordered_set<size_t> seen_;  // the hashes of batches
    Counts counts_;
};

// The steps of one call.
class Queue {
public:
    explicit Queue(Graphs& graphs) : graphs_(graphs) {}
    void add(const Step& step, const std::vector<uint64_t>& words);
    void flush();
    // Lets a loop run ahead of the device by no more than two batches, so that Ctrl-C is heard soon.
    void end_turn();

private:
    Graphs& graphs_;
    Batch batch_;
    size_t steps_ = 0, turns_ = 0, paced_ = 0;
    std::vector<std::unique_ptr<Block>> workspaces_;  // the last is the largest
    size_t workspace_bytes_ = 0;
    std::array<Owned<&Driver::cuEventDestroy_v2>, 2> events_;
};

}  // namespace jitfuse::cuda
