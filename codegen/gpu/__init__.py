"""Loop IR to PTX, for NVIDIA's GPUs."""
