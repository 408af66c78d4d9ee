"""Layers that NumPy lacks. They work on plain arrays, and compile like NumPy's own functions."""

from jitfuse.base.nn import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    batch_one_hot,
    conv1d,
    conv2d,
    conv3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_one_hot",
    "conv1d",
    "conv2d",
    "conv3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]
