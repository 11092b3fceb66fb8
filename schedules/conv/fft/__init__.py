"""Overlap-save convolution: transforms, the per-bin product, and the loops that call them."""
