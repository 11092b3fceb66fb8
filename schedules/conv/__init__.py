"""The channel kernels and the streaming driver around them."""
