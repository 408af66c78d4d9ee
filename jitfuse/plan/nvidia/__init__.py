"""Prepares the calls of cuBLASLt and cuDNN when a plan is linked. Constants have the names of NVIDIA's headers."""
