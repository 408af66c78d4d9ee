"""Gives convolutions of images, with their epilogues, to generated kernels."""
