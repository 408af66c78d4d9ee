"""The runtime's side of an NVIDIA GPU. Whatever needs the driver raises `RuntimeError` if there is none to be had."""

import enum
from collections.abc import Callable, Mapping, Sequence

def describe_device() -> tuple[str, int, int]:
    """Return the GPU's name, its compute capability times ten, and its number of multiprocessors."""

def synchronize() -> None: ...
def upload(to: int, source: int, nbytes: int, /) -> None: ...
def download_integers(source: int, count: int, /) -> list[int]:
    """Wait for the work that has been issued, and return some int64s from an address on the GPU."""

def boundary_transfers() -> int:
    """Return how many copies to or from other libraries' arrays have been made outside plans."""

def is_lent(array: object, /) -> bool:
    """Return whether a NumPy array shows memory that stands for an array on the GPU."""

class Kinds:
    """Remembers how the instances of each type are searched for arrays."""

    def __init__(self, kind_of: Callable[[type], object]) -> None: ...

class Boundary:
    """Lends the device arrays of a dispatcher's calls, once one of the modules has been imported.

    Functions are searched too if there are `names`. Those are, by the id of each dict of globals, the ones to search.
    """

    def __init__(
        self,
        modules: Mapping[str, object],
        kinds: Kinds,
        access_of: Callable[[object], int],
        copy_globals: Callable[[dict[str, object]], dict[str, object]],
        names: Mapping[int, Sequence[str]] | None,
    ) -> None: ...
    @property
    def address(self) -> int: ...

class Context:
    """A `with` block in which NVIDIA's libraries find the GPU."""

    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

class Parameter(enum.Enum):
    array = 0
    size = 1
    scalar = 2

class Source(enum.Enum):
    constant = 0
    word = 1  # the address of the operand of that number, or after the last of those the workspace's
    words_from = 2  # a pointer to those addresses, from that number on
    stored = 3  # the pointer that an earlier call has left at that address
    stream = 4

class Module:
    def __init__(self, ptx: str) -> None: ...

class Step:
    owner: object  # keeps alive what its calls point to
    @property
    def address(self) -> int: ...

class Launch(Step):
    def __init__(
        self, module: Module, name: str, threads: int, parameters: Sequence[tuple[Parameter, int]]
    ) -> None: ...
    def issue(self, words: Sequence[int], /) -> None:
        """Launch it at once, outside any plan's batch. All its parameters must be sizes."""

class LibraryCalls(Step):
    def __init__(
        self, calls: Sequence[tuple[str, int, Sequence[tuple[Source, int]]]], operands: int, workspace_bytes: int
    ) -> None: ...

class Plan:
    def __init__(self, inputs_overlap: bool) -> None: ...
    @property
    def address(self) -> int: ...
    def last_transfers(self) -> list[tuple[int, bool, int, int]]:
        """Return the step, whether to the device, the count and the bytes of the latest call's transfers."""

    def counts(self) -> dict[str, int]: ...
