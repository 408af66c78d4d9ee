// What a function may still spend on compiling, in estimated nanoseconds. jitfuse/frontend/account.py keeps the books;
// this part lets a call add to them, and go to NumPy, without running any Python of ours.
#pragma once

#include <limits>

namespace jitfuse {

struct Account {
    double balance = 0;
    double needed = 0;                  // the balance above which a call that misses is traced
    double per_call = 0, per_item = 0;  // what a call that NumPy runs earns, by the items of its array arguments
    double many_items = std::numeric_limits<double>::infinity();  // a call with so many is traced at any balance
    // Those estimates may be far too low, so after `patience` calls that were left to NumPy, one is traced as a sample.
    double unseen = 0, patience = std::numeric_limits<double>::infinity();
    double sampled = 0;  // the number of calls that the next trace stands for, if it is a sample
    // The time of the calls in which nothing compiled ran, and of those of them that no entry served. Only reports use it.
    double plain_seconds = 0, unserved_seconds = 0;
    double long_seconds = std::numeric_limits<double>::infinity();  // from which the dispatcher tells Python

    bool is_open() const { return balance > needed; }
    bool wants_trace() const { return is_open() || unseen >= patience; }
};

}  // namespace jitfuse
