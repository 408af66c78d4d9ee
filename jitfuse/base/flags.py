"""The flag that `np.broadcast_arrays` sets on its results, for which even reading `flags.writeable` warns."""

import numpy as np

_WRITEABLE, _WARNS_ON_WRITE = 1 << 10, 1 << 31


def is_writeable(array: np.ndarray | np.generic) -> bool:
    return bool(array.flags.num & _WRITEABLE)


def warns_on_write(array: np.ndarray | np.generic) -> bool:
    return bool(array.flags.num & _WARNS_ON_WRITE)


def warn_on_write(array: np.ndarray) -> None:
    """Mark an array as `np.broadcast_arrays` marks its results."""
    array.flags._warn_on_write = True  # type: ignore[attr-defined]
