"""Convolutions of images, band by band of rows, with vectors along the output channels."""
