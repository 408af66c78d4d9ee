"""A library of arrays on the simulated GPU, whose memory is the host's. Like CuPy, it exports them by DLPack."""

import ctypes

import numpy as np

from jitfuse.foreign import libraries

_CUDA = 2
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _allocated(nbytes):
    memory = np.full(nbytes + 512, 0xA5, np.uint8)
    return memory[-memory.ctypes.data % 256 :]


class Array:
    def __init__(self, memory, gpu=0, type_code=None):
        self.memory, self.gpu, self.type_code = memory, gpu, type_code

    def __getitem__(self, key):
        return Array(self.memory[key])

    def __dlpack__(self, stream=None):
        capsule = self.memory.__dlpack__()
        tensor = _pointer_of(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = _CUDA, self.gpu
        if self.type_code is not None:
            ctypes.c_uint8.from_address(tensor + 20).value = self.type_code
        return capsule

    def get(self):
        return self.memory.copy("K")


def asarray(host):
    made, _ = Toy(None).empty_like(host := np.array(host, order="K"))
    made.memory[...] = host
    return made


class Toy(libraries.Library):
    name, array_type, is_full = "the toy library", Array, False

    def __init__(self, module):
        pass

    def capsule(self, array):
        return array.__dlpack__()

    def stream(self):
        return 0

    def empty_like(self, host):
        if self.is_full:
            raise MemoryError("the GPU is out of memory")
        if not libraries.is_exchangeable(host.dtype):
            return None, 0
        memory = np.ndarray(host.shape, host.dtype, _allocated(host.nbytes), 0, host.strides)
        return Array(memory), memory.ctypes.data

    def view(self, base, address, host):
        whole = base.memory.base
        if not libraries.is_exchangeable(host.dtype):
            return None
        return Array(np.ndarray(host.shape, host.dtype, whole, address - whole.ctypes.data, host.strides))


libraries.BY_MODULE[libraries.package_of(Array)] = Toy
