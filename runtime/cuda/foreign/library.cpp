#include "library.hpp"

namespace jitfuse::cuda::foreign {

namespace {

// DLPack's `DLTensor`, with which the contents of a capsule named "dltensor" begin.
struct Tensor {
    void* data;
    int32_t device_type, device;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;  // in items; without strides it is dense in C's order
    uint64_t byte_offset;
};

constexpr int32_t on_cuda = 2, managed_by_cuda = 13;

}  // namespace

Library::Library(py::handle description)
    : name(description.attr("name")), capsule_(description.attr("capsule")), dtype_(description.attr("dtype")),
      stream_(description.attr("stream")), empty_like_(description.attr("empty_like")), view_(description.attr("view")) {}

py::object Library::dtype(uint8_t code, uint8_t bits, uint16_t lanes) {
    const uint32_t key = code | bits << 8 | uint32_t{lanes} << 16;
    for (const auto& [known, found] : dtypes_) {
        if (known == key) return found;
    }
    const py::object found = dtype_(code, bits, lanes);
    return dtypes_.emplace_back(key, found).second;
}

std::optional<DeviceArray> Library::read(PyObject* array) {
    const py::object capsule = own(PyObject_CallOneArg(capsule_.ptr(), array));
    if (capsule.is_none()) return std::nullopt;
    const auto* const tensor = static_cast<const Tensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    if (!tensor) throw py::error_already_set();
    if (tensor->device_type != on_cuda && tensor->device_type != managed_by_cuda) return std::nullopt;
    if (tensor->device != driver().device) {
        PyErr_Format(PyExc_ValueError, "device=\"cuda\" runs on GPU %d, and an array of %S is on GPU %d; CUDA_VISIBLE_DEVICES chooses the GPU",
                     driver().device, name.ptr(), tensor->device);
        throw py::error_already_set();
    }
    const Address address = reinterpret_cast<Address>(tensor->data) + tensor->byte_offset;
    const uint64_t itemsize = tensor->bits / 8;
    DeviceArray found{py::reinterpret_borrow<py::object>(array), address, {}, address, address + itemsize};
    found.layout.dtype = dtype(tensor->code, tensor->bits, tensor->lanes);
    found.layout.shape.assign(tensor->shape, tensor->shape + tensor->ndim);
    found.layout.strides.resize(tensor->ndim);
    uint64_t items = 1;
    for (int axis = tensor->ndim; axis--; items *= tensor->shape[axis]) {
        // CuPy divides a negative stride as if it were unsigned, which this product undoes.
        const npy_intp stride = found.layout.strides[axis] = itemsize * (tensor->strides ? tensor->strides[axis] : items);
        (stride < 0 ? found.low : found.high) += stride * (tensor->shape[axis] - 1);
    }
    if (!items) found.low = found.high = address;
    return found;
}

Handle Library::side_stream() const {
    const auto stream = reinterpret_cast<Handle>(own(PyObject_CallNoArgs(stream_.ptr())).cast<uintptr_t>());
    return stream == main_stream ? nullptr : stream;
}

std::pair<py::object, Address> Library::empty_like(PyArrayObject* host) const {
    PyObject* made = PyObject_CallOneArg(empty_like_.ptr(), reinterpret_cast<PyObject*>(host));
    if (!made && PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        release_idle_memory();
        made = PyObject_CallOneArg(empty_like_.ptr(), reinterpret_cast<PyObject*>(host));
    }
    return own(made).cast<std::pair<py::object, Address>>();
}

py::object Library::view(py::handle base, Address address, PyArrayObject* host) const {
    return view_(base, address, py::handle(reinterpret_cast<PyObject*>(host)));
}

void order_streams(Handle earlier, Handle later) {
    constexpr unsigned untimed = 2;
    const InContext context;
    static Handle event = nullptr;  // the GIL guards it, and a wait is for the record that came last before it
    if (!event) JITFUSE_CUDA(cuEventCreate, &event, untimed);
    JITFUSE_CUDA(cuEventRecord, event, earlier);
    JITFUSE_CUDA(cuStreamWaitEvent, later, event, 0);
}

}  // namespace jitfuse::cuda::foreign
