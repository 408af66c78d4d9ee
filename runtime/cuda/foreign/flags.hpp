// Keeps the copies of a long call's containers in touch with the originals, so that a loop sees its stop flag, and other
// threads see its counters. Only numbers and other values that can hold no array are passed on. The GIL guards all of it.
#pragma once

#include "containers.hpp"

namespace jitfuse::cuda::foreign {

class FlagSharing {
public:
    FlagSharing(Reach& reach, Kinds& kinds) : reach_(reach), kinds_(kinds) {}
    FlagSharing(const FlagSharing&) = delete;
    ~FlagSharing() { stop(); }

    void share();
    // Has a thread call `share` every few milliseconds, since Python's own loops have no polls.
    void keep_sharing();
    void stop();

private:
    void pass_on(Reach::Node& node, py::handle from, py::handle to);
    static PyObject* watch(PyObject*, PyObject*);

    Reach& reach_;
    Kinds& kinds_;
    bool is_watched_ = false, is_sharing_ = false;
};

}  // namespace jitfuse::cuda::foreign
