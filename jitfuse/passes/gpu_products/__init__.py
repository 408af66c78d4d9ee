"""The pass that hands matrix products to cuBLASLt, and convolutions to cuDNN."""
