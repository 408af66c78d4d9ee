// The arrays of one call that belong to a library on the GPU: those that it lends, and those that it gets back.
#pragma once

#include <map>

#include "../../plan/device.hpp"
#include "../twin.hpp"
#include "library.hpp"
#include "vacant.hpp"

namespace jitfuse::cuda::foreign {

class Loans : public Lender {
public:
    // Gives a NumPy array for each, and has the main stream wait for the library's. It is called once.
    std::vector<py::object> lend(std::shared_ptr<Library> library, const std::vector<DeviceArray>& arrays);

    // For a plan. Only `twin_at` may be called without the GIL.

    // The twin that holds this address of the host's, if its contents may be on the device alone.
    Twin* twin_at(const char* address);
    // Gives the place on the device at which the caller would like a result, or 0.
    Address reserve(PyArrayObject* result);
    // Notes that a result has been left at that place, and not on the host.
    void keep(PyArrayObject* result);
    // Fills in the host's side of every twin, which from then on is ordinary memory.
    virtual void bring_home();
    bool is_home() const { return is_home_; }

    DeviceCall* running = nullptr;
    static inline size_t transfers = 0;  // that all calls have made outside their plans. The GIL guards it

    // For the end of the call, in this order.

    void upload_changes();
    // The library's array for one of NumPy's, or that array itself if the library cannot hold it.
    py::object handed_back(PyArrayObject* array);
    // Fills in the arrays that something else still holds, and has the library's stream wait for the main one.
    void end();

    void before_python() override;

protected:
    bool is_stale(PyArrayObject* array);
    void fetch(PyArrayObject* array);

private:
    // Memory of the library's, with its stand-in on the host.
    struct Loan {
        Twin twin;
        py::object holder;                // to which every NumPy array in the host's side leads
        std::optional<Vacant> vacant;     // unless the holder is an array
        std::vector<DeviceArray> arrays;  // the library's
        std::unique_ptr<char[]> snapshot = nullptr;  // of what was brought home
    };

    Loan* loan_at(const char* address);
    Loan& add_loan(std::vector<DeviceArray> overlapping, Address high);
    std::optional<Loan> reserved_like(PyArrayObject* array);
    Loan* uploaded(PyArrayObject* array);
    void download(Loan& loan);

    std::shared_ptr<Library> library_;
    Handle side_stream_ = nullptr;
    std::map<const char*, Loan> loans_, reserved_;  // by where each starts on the host
    bool is_home_ = false;
};

// The array that owns the memory of another, as far as their bases tell.
PyArrayObject* root_of(PyArrayObject* array);

}  // namespace jitfuse::cuda::foreign
